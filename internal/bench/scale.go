package bench

import (
	"cmp"
	"context"
	"fmt"
	"runtime"

	"github.com/varve/varve/internal/budget"
)

const scaleFactor = 10

// ScaleConfig says what [Scale] runs. Data, Partitions and Consumers are those of the base.
type ScaleConfig struct {
	OwnCluster
	// Data is the bytes of payload in the backlog. As much is then published live, in every case. Default: 256 MiB.
	Data int64
	// Partitions is the number that the topic has. Default: 16.
	Partitions int
	// Consumers is how many share the subscription, each with a connection of its own. Default: 4.
	Consumers int
	// Memory is the budget of each process. Default: 256 MiB, so that the base's data fills every cache.
	Memory int64
	// Rounds is how often each case is measured. Default: 3.
	Rounds int
}

// Validate returns an error if a setting is out of range.
func (cfg ScaleConfig) Validate() error {
	return cmp.Or(
		within("--data", cfg.Data, 64<<10, 64<<30),
		within("--partitions", cfg.Partitions, 1, 4096/scaleFactor),
		within("--consumers", cfg.Consumers, 1, maxConsumers/scaleFactor),
		within("--memory", cfg.Memory, budget.Min, 1<<40),
		within("--rounds", cfg.Rounds, 1, maxRounds),
	)
}

// ScaleCase is the base, or the base with one thing ten times as large.
type ScaleCase struct {
	// Name is "base", "data", "partitions" or "consumers".
	Name       string `json:"name"`
	Data       int64  `json:"backlog_bytes"`
	Partitions int    `json:"partitions"`
	Consumers  int    `json:"consumers"`
}

// cases begins with the base.
func (cfg ScaleConfig) cases() []ScaleCase {
	return []ScaleCase{
		{"base", cfg.Data, cfg.Partitions, cfg.Consumers},
		{"data", scaleFactor * cfg.Data, cfg.Partitions, cfg.Consumers},
		{"partitions", cfg.Data, scaleFactor * cfg.Partitions, cfg.Consumers},
		{"consumers", cfg.Data, cfg.Partitions, scaleFactor * cfg.Consumers},
	}
}

// Scale measures how the servers' CPU time for a message, and their peak memory, change with ten times
// the data, the partitions or the consumers. Each turn starts a new cluster. A message that is damaged,
// lost or repeated is an error. It needs Linux.
func Scale(ctx context.Context, cfg ScaleConfig) (ScaleReport, error) {
	if err := cfg.Validate(); err != nil {
		return ScaleReport{}, err
	}
	if runtime.GOOS != "linux" {
		return ScaleReport{}, fmt.Errorf("a server's memory is read from /proc, which %s lacks: run this on Linux", runtime.GOOS)
	}
	cfg.Data, cfg.Partitions, cfg.Consumers = cmp.Or(cfg.Data, 256<<20), cmp.Or(cfg.Partitions, 16), cmp.Or(cfg.Consumers, 4)
	cfg.Memory, cfg.Rounds = cmp.Or(cfg.Memory, 256<<20), cmp.Or(cfg.Rounds, 3)
	cases := cfg.cases()
	turns := make([][]ScaleTurn, len(cases))
	for round := range cfg.Rounds {
		for _, i := range turnOrder(len(cases), round) {
			what := fmt.Sprintf("round %d, %s", round+1, cases[i].label())
			t, err := cfg.turn(ctx, cases[i])
			if err != nil {
				return ScaleReport{}, fmt.Errorf("%s: %w", what, err)
			}
			progress(cfg.Progress, "%s: %.2f µs a message to catch up, %.2f µs live, and a peak of %d MiB", what, t.CatchUp.cost(), t.Live.cost(), t.Peak.highest()>>20)
			turns[i] = append(turns[i], t)
		}
	}
	return newScaleReport(cfg, turns), nil
}
