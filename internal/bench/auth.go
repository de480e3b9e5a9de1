package bench

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/varve/varve/internal/bench/launch"
)

const (
	// authTarget is the least part of their throughput that tokens and ACLs must leave a cluster.
	authTarget = 0.97
	// minAuthRounds is the fewest that give a median a 95% interval, and has three clusters in each order once.
	minAuthRounds = 6
	authWarmups   = 2
	// A turn makes one call for messagesPerCall of the messages that it would stream, which takes about as long.
	messagesPerCall = 32
)

// AuthConfig says what [Auth] runs.
type AuthConfig struct {
	OwnCluster
	// Duration is about how long the rounds take in all. There are at least six of each comparison. Default: 4 minutes.
	Duration time.Duration
	// Count is the number of messages that a cluster streams in one turn. Default: 16,384.
	Count int64
}

// Validate returns an error if a setting is out of range.
func (cfg AuthConfig) Validate() error {
	return cmp.Or(
		within("--duration", cfg.Duration, time.Millisecond, 24*time.Hour),
		within("--count", cfg.Count, messagesPerCall, 1<<16),
	)
}

// protection is what a cluster has switched on.
type protection struct {
	name        string
	tokens, tls bool
}

var (
	unprotected = protection{name: "nothing"}
	control     = protection{name: "control"}
	tokensOnly  = protection{name: "tokens", tokens: true}
)

// comparison is clusters that take turns. The first has nothing switched on.
type comparison struct {
	separate    bool    // each role is a process of its own
	share       float64 // of the run's time
	protections []protection
}

// The target needs the narrowest interval, and so gets most of the time. A standalone with one bookie
// has the least other work for a message, so there a broker's checks count for the most.
var comparisons = []comparison{
	{share: 0.7, protections: []protection{unprotected, control, tokensOnly}},
	{share: 0.12, protections: []protection{unprotected, {name: "tokens, TLS to clients", tokens: true, tls: true}}},
	{share: 0.18, separate: true, protections: []protection{unprotected, {name: "tokens, TLS everywhere", tokens: true, tls: true}}},
}

// Auth measures what tokens, ACLs and TLS cost in throughput and CPU, on clusters of its own that take
// short turns. A message that is lost or repeated is an error, and so is a secured cluster that
// serves a caller without a token or without a grant. It needs Linux.
func Auth(ctx context.Context, cfg AuthConfig) (AuthReport, error) {
	if err := cfg.Validate(); err != nil {
		return AuthReport{}, err
	}
	if runtime.GOOS != "linux" {
		return AuthReport{}, fmt.Errorf("%s does not tell another process's CPU time as Linux does: run this on Linux", runtime.GOOS)
	}
	cfg.Duration, cfg.Count = cmp.Or(cfg.Duration, 4*time.Minute), cmp.Or(cfg.Count, 16_384)
	report := AuthReport{Size: defaultSize, Messages: cfg.Count, Calls: cfg.Count / messagesPerCall, Callers: authCallers, Target: authTarget}
	for _, c := range comparisons {
		err := launch.Run(ctx, cfg.Dir, func(ctx context.Context, g *launch.Group) error {
			result, err := cfg.compare(ctx, g, c)
			report.Comparisons = append(report.Comparisons, result)
			return err
		})
		if err != nil {
			return AuthReport{}, err
		}
	}
	report.judge()
	return report, nil
}

func (cfg AuthConfig) compare(ctx context.Context, g *launch.Group, c comparison) (AuthComparison, error) {
	keys, err := newKeyring(g)
	if err != nil {
		return AuthComparison{}, err
	}
	rivals := make([]*rival, len(c.protections))
	for i, p := range c.protections {
		r := &rival{protection: p}
		defer r.close()
		if err := r.start(ctx, g, cfg.Program, fmt.Sprintf("%d-", i), c.separate, keys); err != nil {
			return AuthComparison{}, fmt.Errorf("the cluster with %s: %w", p.name, err)
		}
		rivals[i] = r
	}
	allowed := time.Duration(c.share * float64(cfg.Duration))
	progress(cfg.Progress, "measuring %q on %s for %v", c.protections[len(rivals)-1].name, layoutName(c.separate), allowed.Round(time.Second))
	var rounds []authRound
	for n, began := 0, time.Now(); len(rounds) < minAuthRounds || len(rounds)%(2*len(rivals)) != 0 || time.Since(began) < allowed; n++ {
		round, err := cfg.round(ctx, rivals, n)
		if err != nil {
			return AuthComparison{}, err
		}
		if n >= authWarmups {
			rounds = append(rounds, round)
		}
	}
	return newAuthComparison(c, rounds), nil
}

// authWork is a kind of turn.
type authWork int

const (
	streamedPublish authWork = iota
	streamedConsume
	callsWithHMAC
	callsWithRSA
	authWorks
)

func (w authWork) String() string {
	return [authWorks]string{"publish", "consume", "calls, HMAC", "calls, RSA"}[w]
}

// authRound has a turn for each work and rival.
type authRound [authWorks][]turn

// round has all rivals do one work before the next, so that the turns of a ratio are close in time.
func (cfg AuthConfig) round(ctx context.Context, rivals []*rival, n int) (round authRound, err error) {
	for work := range authWorks {
		round[work] = make([]turn, len(rivals))
		for _, i := range turnOrder(len(rivals), n) {
			if round[work][i], err = rivals[i].take(ctx, work, cfg.Count); err != nil {
				return round, fmt.Errorf("round %d, %v, on the cluster with %s: %w", n+1, work, rivals[i].name, err)
			}
		}
	}
	return round, nil
}

// turnOrder rotates, and goes backwards in every other cycle. A cluster is still busy for a while after
// its turn, and by rotation alone that would always fall on the same other one.
func turnOrder(rivals, round int) []int {
	order := make([]int, rivals)
	for step := range order {
		order[step] = (round + step) % rivals
	}
	if round/rivals%2 == 1 {
		slices.Reverse(order)
	}
	return order
}
