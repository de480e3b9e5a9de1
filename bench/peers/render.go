package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/varve/varve/bench/peers/internal/machine"
	"github.com/varve/varve/bench/peers/internal/system"
	"github.com/varve/varve/internal/bench/plot"
)

func (r report) save(dir string) error {
	encoded, err := json.MarshalIndent(r, "", "  ")
	write := func(name, text string) error { return os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644) }
	return errors.Join(err, write("peers.json", string(encoded)+"\n"), write("peers.md", r.markdown()), write("peers.svg", r.chart().SVG()))
}

// figure keeps three digits, and all those before the point.
func figure(v float64) string {
	if v >= 100 || v <= 0 {
		return humanize.Comma(int64(math.Round(v)))
	}
	return fmt.Sprintf("%.*f", 2-int(math.Floor(math.Log10(v))), v)
}

func (s spread) String() string {
	switch {
	case s == spread{}:
		return ""
	case s.Min == s.Max:
		return figure(s.Median)
	}
	return fmt.Sprintf("%s (%s–%s)", figure(s.Median), figure(s.Min), figure(s.Max))
}

// page is Markdown in the making.
type page struct{ strings.Builder }

func (p *page) paragraph(format string, args ...any) { fmt.Fprintf(p, "\n"+format+"\n", args...) }

func (p *page) header(columns ...string) {
	p.WriteString("\n")
	p.line(columns...)
	p.WriteString(strings.Repeat("|---", len(columns)) + "|\n")
}

func (p *page) line(cells ...string) { p.WriteString("| " + strings.Join(cells, " | ") + " |\n") }

func (r report) markdown() string {
	var p page
	var versions []string
	for _, v := range r.Versions {
		versions = append(versions, v.Part+" "+v.Version)
	}
	p.WriteString("# Varve beside its peers\n")
	p.paragraph("%s. %s.", r.Machine, strings.Join(versions, ", "))
	p.paragraph("Every system keeps %d copies, and syncs before it acknowledges unless it is marked. Payloads are random, and 1 KiB\n"+
		"unless said. Figures are the median (lowest–highest) of the rounds, of which there were %d with up to %g s a measurement.\n"+
		"Ratios are taken within a round. CPU is for each byte of payload.", system.Replicas, r.Rounds, r.Seconds)
	p.header("Workload", "Verdict")
	for _, row := range r.Rows {
		p.line(row.workload.title, string(row.Verdict))
	}
	for _, row := range r.Rows {
		r.writeRow(&p, row)
	}
	r.writeResources(&p)
	if len(r.Failures) > 0 {
		p.paragraph("## Failures\n\n```\n%s\n```", strings.Join(r.Failures, "\n"))
	}
	return p.String()
}

func (r report) writeRow(p *page, row row) {
	w := row.workload
	p.paragraph("## %s: %s", w.title, row.Verdict)
	p.header("System", row.Unit, "Varve ÷ it", "Target", "Servers' CPU, ns/byte", "Clients' CPU, ns/byte")
	for _, c := range row.Cells {
		name, target := c.label, ""
		if c.Rounds < r.Rounds {
			name += fmt.Sprintf(", %d of %d rounds", c.Rounds, r.Rounds)
		}
		if c.Behind {
			name += ", fell behind the rate"
		}
		if c.Verdict != "" {
			target = fmt.Sprintf("%s %g: %s", w.metric.bound(), c.Goal, c.Verdict)
		}
		p.line(name, c.Figure.String(), c.Ratio.String(), target, figure(c.ServerCPU.Median), figure(c.ClientCPU.Median))
	}
	if row.DiskShare != (spread{}) {
		p.paragraph("Varve reaches %s of the disk's bandwidth ÷ %d copies; %g would meet the target by itself.", row.DiskShare, system.Replicas, w.diskShare)
	}
	if !w.tail && !w.catchUp {
		p.paragraph("Nothing consumes these messages. Only the number that each system holds is checked.")
	}
	if w.pace == system.Steady {
		p.paragraph("The rate is %s messages/s, and latency counts from when a message was due.", figure(r.SteadyRate))
	}
}

func (m metric) bound() string {
	if m.lower {
		return "≤"
	}
	return "≥"
}

func (r report) writeResources(p *page) {
	p.paragraph("## Disk and memory")
	p.header("The disk, with one writer or reader", "Figure")
	disk := func(name string, value func(machine.Disk) float64) { p.line(name, spreadOf(r.Disks, value).String()) }
	disk("Appending 4 MiB and syncing, MB/s", func(d machine.Disk) float64 { return d.Append })
	disk("Overwriting 4 MiB and syncing, MB/s", func(d machine.Disk) float64 { return d.Overwrite })
	disk("Reading with the page cache dropped, MB/s", func(d machine.Disk) float64 { return d.Read })
	disk("Overwriting 4 KiB and syncing, median ms", func(d machine.Disk) float64 { return d.Sync.P50 })
	disk("The same, p99 ms", func(d machine.Disk) float64 { return d.Sync.P99 })
	p.header("System", "Peak resident memory of all its servers, MiB")
	for _, s := range r.systems {
		var peak int64
		for _, taken := range r.Samples {
			if taken.System == s.name {
				peak = max(peak, taken.Cost.PeakMemory)
			}
		}
		if peak > 0 {
			p.line(s.label(), humanize.Comma(peak>>20))
		}
	}
}

func (r report) chart() plot.Bars {
	chart := plot.Bars{Title: "Varve beside its peers: median, lowest and highest"}
	for _, row := range r.Rows {
		group := plot.Group{Name: row.workload.title, Unit: row.Unit}
		if row.workload.metric.lower {
			group.Name += " (less is better)"
		}
		group.Name += ": " + string(row.Verdict)
		for _, c := range row.Cells {
			group.Bars = append(group.Bars, plot.Bar{Name: c.label, Value: c.Figure.Median, Min: c.Figure.Min, Max: c.Figure.Max})
		}
		chart.Groups = append(chart.Groups, group)
	}
	return chart
}
