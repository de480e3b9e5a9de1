package bench

import (
	"fmt"
	"io"
	"math"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/varve/varve/internal/bench/launch"
)

// ColdReport is the outcome of [Cold].
type ColdReport struct {
	// Latency and MBPerSecond are what the store was set to. The work "reader" measures both.
	Latency     float64      `json:"store_latency_ms"`
	MBPerSecond float64      `json:"connection_mb_per_second"`
	Results     []ColdResult `json:"results"`
	Met         bool         `json:"met"`
}

// ColdResult is the outcome of one work.
type ColdResult struct {
	Work string `json:"work"`
	// Load says, for people, what was run.
	Load    string   `json:"load"`
	Figures []Figure `json:"figures"`
}

func (r *ColdResult) add(figures ...Figure) { r.Figures = append(r.Figures, figures...) }

// Figure is something measured. It has one of the two targets, or none, and then counts as met.
type Figure struct {
	Name    string  `json:"name"`
	Value   float64 `json:"value"`
	Unit    string  `json:"unit"`
	AtLeast float64 `json:"at_least,omitempty"`
	AtMost  float64 `json:"at_most,omitempty"`
	Met     bool    `json:"met"`
}

func plain(name string, value float64, unit string) Figure {
	return Figure{Name: name, Value: value, Unit: unit, Met: true}
}

func atLeast(name string, value float64, unit string, target float64) Figure {
	return Figure{Name: name, Value: value, Unit: unit, AtLeast: target, Met: value >= target}
}

func atMost(name string, value float64, unit string, target float64) Figure {
	return Figure{Name: name, Value: value, Unit: unit, AtMost: target, Met: value <= target}
}

func (f Figure) cells() []string {
	cells := []string{"  " + strings.ReplaceAll(f.Name, "_", " "), humanize.Commaf(math.Round(f.Value*100)/100) + " " + f.Unit}
	switch {
	case f.AtLeast > 0:
		return append(cells, fmt.Sprintf("at least %g: %s", f.AtLeast, verdict(f.Met)))
	case f.AtMost > 0:
		return append(cells, fmt.Sprintf("at most %g: %s", f.AtMost, verdict(f.Met)))
	}
	return append(cells, "-")
}

// WriteTable writes the report for people.
func (r ColdReport) WriteTable(w io.Writer) error {
	var t table
	t.row("cluster", "etcd, %d bookies and the brokers, each a process, and new for each work", launch.Bookies)
	t.row("store", "S3 on loopback, with %g ms to the first byte and %g MB/s a connection", r.Latency, r.MBPerSecond)
	for _, result := range r.Results {
		rows := [][]string{{result.Work + ": " + result.Load}}
		for _, f := range result.Figures {
			rows = append(rows, f.cells())
		}
		t.grid(rows)
	}
	return t.writeTo(w)
}
