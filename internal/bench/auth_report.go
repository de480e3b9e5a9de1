package bench

import (
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/varve/varve/internal/bench/launch"
)

// AuthReport is the outcome of [Auth].
type AuthReport struct {
	Size int `json:"message_size"`
	// A turn streams Messages, or makes Calls, Callers of them at a time.
	Messages    int64            `json:"messages_per_turn"`
	Calls       int64            `json:"calls_per_turn"`
	Callers     int              `json:"callers"`
	Comparisons []AuthComparison `json:"comparisons"`
	// Target is the least throughput with tokens and ACLs, as a ratio to that with nothing.
	Target float64 `json:"target_ratio"`
	// Met says that every work has met it, and Resolved that each has either met or missed it.
	Met      bool `json:"met"`
	Resolved bool `json:"resolved"`
}

// AuthComparison describes clusters of one layout that took turns.
type AuthComparison struct {
	Layout string `json:"layout"`
	Rounds int    `json:"rounds"`
	// Results are by work. Those of each begin with the cluster that has nothing switched on.
	Results []AuthResult `json:"results"`
}

// AuthResult describes one cluster's turns at one work.
type AuthResult struct {
	Work    string `json:"work"`
	Cluster string `json:"cluster"`
	// MessagesPerSecond and CPUPerByte, which is that of all the servers, are medians.
	MessagesPerSecond float64 `json:"messages_per_second"`
	CPUPerByte        float64 `json:"cpu_ns_per_byte"`
	// The ratios are of those two to the figures with nothing, in the same round.
	Ratio    Estimate `json:"ratio"`
	CPURatio Estimate `json:"cpu_ratio"`
	// Verdict is "met", "MISSED" or "unresolved", and empty where there is no target.
	Verdict string `json:"verdict,omitempty"`
}

// Estimate is a median, and a 95% confidence interval for it.
type Estimate struct {
	Median float64 `json:"median"`
	Low    float64 `json:"low"`
	High   float64 `json:"high"`
}

// estimate takes at least six values, and assumes nothing of their distribution. Each is under the true median
// as often as a coin shows heads, so it leaves out as many at each end as are too few heads in 2.5% of trials at most.
func estimate(values []float64) Estimate {
	sorted, n := slices.Sorted(slices.Values(values)), len(values)
	logChance := -float64(n) * math.Ln2 // of exactly so many heads as are left out; 2^-n itself may be too small for a float
	out := 0
	for tail := math.Exp(logChance); ; out++ {
		logChance += math.Log(float64(n-out) / float64(out+1))
		if tail += math.Exp(logChance); tail > 0.025 {
			break
		}
	}
	return Estimate{Median: spreadOf(sorted).Median, Low: sorted[out], High: sorted[n-1-out]}
}

func layoutName(separate bool) string {
	if separate {
		return fmt.Sprintf("etcd, %d bookies and a broker, each a process (quorum %s)", launch.Bookies, launch.Quorum)
	}
	return "a standalone with one bookie"
}

func newAuthComparison(c comparison, rounds []authRound) AuthComparison {
	result := AuthComparison{Layout: layoutName(c.separate), Rounds: len(rounds)}
	for work := range authWorks {
		for i, p := range c.protections {
			var rates, cpus, ratios, cpuRatios []float64
			for _, round := range rounds {
				base, t := round[work][0], round[work][i]
				rates, cpus = append(rates, float64(t.messages)/t.elapsed.Seconds()), append(cpus, float64(t.cpu)/float64(t.messages*defaultSize))
				ratios, cpuRatios = append(ratios, float64(base.elapsed)/float64(t.elapsed)), append(cpuRatios, float64(t.cpu)/float64(max(base.cpu, 1)))
			}
			result.Results = append(result.Results, AuthResult{
				Work: work.String(), Cluster: p.name, MessagesPerSecond: spreadOf(rates).Median, CPUPerByte: spreadOf(cpus).Median,
				Ratio: estimate(ratios), CPURatio: estimate(cpuRatios),
			})
		}
	}
	return result
}

const unresolved = "unresolved"

// judge gives the cluster with tokens a verdict for each work, in the light of the control at that work.
func (r *AuthReport) judge() {
	r.Met, r.Resolved = true, true
	results := r.Comparisons[0].Results
	var noise Estimate
	for i, x := range results {
		switch x.Cluster {
		case control.name:
			noise = x.Ratio
		case tokensOnly.name:
			v := authVerdict(x.Ratio, noise)
			results[i].Verdict, r.Met, r.Resolved = v, r.Met && v == verdict(true), r.Resolved && v != unresolved
		}
	}
}

// authVerdict counts nothing as met in a run whose two equal clusters may differ by as much as the target allows.
func authVerdict(ratio, noise Estimate) string {
	switch {
	case ratio.Low > authTarget && noise.Low > authTarget && noise.High < 1/authTarget:
		return verdict(true)
	case ratio.High < min(authTarget, noise.Low):
		return verdict(false)
	}
	return unresolved
}

// WriteTable writes the report for people.
func (r AuthReport) WriteTable(w io.Writer) error {
	var t table
	t.row("turns", "%s messages of %s streamed, or %d calls with one each, %d at a time", humanize.Comma(r.Messages), humanize.IBytes(uint64(r.Size)), r.Calls, r.Callers)
	t.row("checked", "every message; each secured cluster refused callers without a token or a grant")
	t.row("ratios", "to the cluster with nothing in the same round: the median, and its 95%% interval")
	outcome := verdict(r.Met)
	if !r.Resolved {
		outcome = "not all resolved; give a longer --duration, on a quiet machine"
	}
	t.row("target", "tokens and ACLs leave over %.0f%% of the throughput: %s", 100*r.Target, outcome)
	for _, c := range r.Comparisons {
		rows := [][]string{{"work", "cluster", "messages/s", "ratio", "servers' CPU, ns/byte", "ratio", "target"}}
		for _, x := range c.Results {
			ratio := func(e Estimate) string {
				if x.Cluster == unprotected.name {
					return "-"
				}
				return fmt.Sprintf("%.1f%% (%.1f-%.1f)", 100*e.Median, 100*e.Low, 100*e.High)
			}
			rows = append(rows, []string{
				x.Work, x.Cluster, humanize.Comma(int64(x.MessagesPerSecond)), ratio(x.Ratio), fmt.Sprintf("%.2f", x.CPUPerByte), ratio(x.CPURatio), x.Verdict,
			})
		}
		fmt.Fprintf(&t.text, "\n%d rounds on %s:", c.Rounds, c.Layout)
		t.grid(rows)
	}
	return t.writeTo(w)
}
