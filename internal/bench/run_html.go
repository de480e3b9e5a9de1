package bench

import (
	_ "embed"
	"html/template"
	"io"
	"math"
	"strconv"
	"time"

	"github.com/varve/varve/internal/bench/load"
	"github.com/varve/varve/internal/bench/plot"
)

//go:embed run.html
var runPage string

// WriteHTML writes the report as one page with plots, which loads nothing and has no script.
func (r RunReport) WriteHTML(w io.Writer) error {
	page, err := template.New("run").Parse(runPage)
	if err != nil {
		return err
	}
	var plots []template.HTML
	for _, chart := range []plot.Lines{r.throughputChart(), r.latencyChart(), r.percentileChart(), r.backlogChart()} {
		plots = append(plots, template.HTML(chart.SVG())) // package plot escapes its text
	}
	figures := r.figures()
	return page.Execute(w, struct {
		Started  string
		Facts    []fact
		Headings []string
		Rows     [][]string
		Plots    []template.HTML
	}{r.Started.Format(time.DateTime + " MST"), r.facts(), figures[0], figures[1:], plots})
}

func overTime(title string, y plot.Axis, series ...plot.Series) plot.Lines {
	return plot.Lines{Title: title, X: plot.Axis{Label: "seconds"}, Y: y, Series: series}
}

func trace(intervals []load.Interval, value func(load.Interval) float64) []plot.Point {
	points := make([]plot.Point, len(intervals))
	for i, interval := range intervals {
		points[i] = plot.Point{X: interval.Seconds, Y: value(interval)}
	}
	return points
}

func (r RunReport) throughputChart() plot.Lines {
	s := r.Series
	// The run's end cuts the last interval short, and a sliver's rate is mostly chance.
	if n := len(s); n > 2 && s[n-1].Seconds-s[n-2].Seconds < (s[n-2].Seconds-s[n-3].Seconds)/2 {
		s = s[:n-1]
	}
	return overTime("Throughput over time", plot.Axis{Label: "messages/s"},
		plot.Series{Name: "published", Points: trace(s, func(i load.Interval) float64 { return i.PublishRate })},
		plot.Series{Name: "consumed", Points: trace(s, func(i load.Interval) float64 { return i.ConsumeRate }), Dashed: true},
	)
}

func (r RunReport) latencyChart() plot.Lines {
	// An interval in which nothing came leaves a gap in the line.
	of := func(b *load.Brief) load.Brief {
		if b == nil {
			return load.Brief{P50: math.NaN(), P99: math.NaN(), Max: math.NaN()}
		}
		return *b
	}
	s := r.Series
	return overTime("Latency over time", plot.Axis{Label: "ms", Log: true},
		plot.Series{Name: "publish p99", Points: trace(s, func(i load.Interval) float64 { return of(i.Publish).P99 })},
		plot.Series{Name: "end to end p99", Points: trace(s, func(i load.Interval) float64 { return of(i.EndToEnd).P99 }), Dashed: true},
		plot.Series{Name: "publish p50", Points: trace(s, func(i load.Interval) float64 { return of(i.Publish).P50 })},
		plot.Series{Name: "end to end p50", Points: trace(s, func(i load.Interval) float64 { return of(i.EndToEnd).P50 }), Dashed: true},
		plot.Series{Name: "end to end max", Points: trace(s, func(i load.Interval) float64 { return of(i.EndToEnd).Max }), Dashed: true},
	)
}

// percentileChart gives each further nine the same width.
func (r RunReport) percentileChart() plot.Lines {
	oneIn := func(percentile float64) float64 { return 100 / (100 - percentile) }
	x := plot.Axis{Label: "percentile", Log: true}
	for _, p := range []float64{50, 90, 99, 99.9, 99.99, 99.999, 99.9999, 99.99999} {
		x.Ticks = append(x.Ticks, plot.Tick{At: oneIn(p), Label: strconv.FormatFloat(p, 'f', -1, 64)})
	}
	curve := func(quantiles []load.Quantile) (points []plot.Point) {
		for _, q := range quantiles {
			points = append(points, plot.Point{X: oneIn(q.Percentile), Y: q.Millis})
		}
		return points
	}
	return plot.Lines{Title: "Latency by percentile", X: x, Y: plot.Axis{Label: "ms", Log: true}, Series: []plot.Series{
		{Name: "publish", Points: curve(r.PublishCurve)},
		{Name: "end to end", Points: curve(r.EndToEndCurve), Dashed: true},
	}}
}

func (r RunReport) backlogChart() plot.Lines {
	return overTime("Backlog over time", plot.Axis{Label: "messages"},
		plot.Series{Name: "published and not yet consumed", Points: trace(r.Series, func(i load.Interval) float64 { return float64(i.Backlog) })},
	)
}
