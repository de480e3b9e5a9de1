package plot

import (
	"encoding/xml"
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

type drawing struct {
	Title string   `xml:"title"`
	Texts []string `xml:"text"`
	Rects []struct {
		Width string `xml:"width,attr"`
		Fill  string `xml:"fill,attr"`
	} `xml:"rect"`
	Paths []struct {
		D string `xml:"d,attr"`
	} `xml:"path"`
}

func parse(t *testing.T, svg string) (d drawing) {
	t.Helper()
	require.NoError(t, xml.Unmarshal([]byte(svg), &d))
	require.NotRegexp(t, "NaN|Inf|%!", svg)
	return d
}

func TestTextIsEscaped(t *testing.T) {
	const odd = `</text><script>"a" & 'b' %d`
	axis := Axis{Label: odd, Ticks: []Tick{{0, odd}}}
	for want, svg := range map[int]string{
		6: Lines{odd, axis, axis, []Series{{Name: odd}}}.SVG(),
		4: Bars{odd, []Group{{odd, odd, []Bar{{Name: odd, Note: odd}}}}}.SVG(),
	} {
		d := parse(t, svg)
		require.NotContains(t, svg, "<script>")
		require.Equal(t, odd, d.Title)
		require.Len(t, d.Texts, want)
		for _, text := range d.Texts {
			require.Contains(t, text, odd)
		}
	}
	require.Equal(t, "a\uFFFD", parse(t, Bars{Title: "a\x00"}.SVG()).Title)
}

func TestAxesGetRoundTicks(t *testing.T) {
	for _, c := range []struct {
		log    bool
		values []float64
		want   string
	}{
		{false, []float64{3, 10.02}, "0 2 4 6 8 10"},
		{false, []float64{0.27}, "0 0.05 0.1 0.15 0.2 0.25 0.3"},
		{false, []float64{-3, 4, math.Inf(1)}, "-4 -2 0 2 4"},
		{false, []float64{1.9e6}, "0 500k 1M 1.5M 2M"},
		{false, nil, "0 0.2 0.4 0.6 0.8 1"},
		{true, []float64{0, 0.03, 40}, "0.01 0.1 1 10 100"},
		{true, []float64{10}, "10 100"},
		{true, []float64{-1}, "1 10"},
	} {
		var labels []string
		s := newScale(Axis{Log: c.log}, c.values)
		for _, tick := range s.Ticks {
			require.True(t, s.shows(tick.At))
			labels = append(labels, tick.Label)
		}
		require.Equal(t, c.want, strings.Join(labels, " "), "%v", c.values)
	}
}

func TestALineBreaksWhereItHasNoValue(t *testing.T) {
	points := []Point{{0, 1}, {1, 10}, {2, math.NaN()}, {3, 0}, {4, 100}}
	d := parse(t, Lines{Y: Axis{Log: true}, Series: []Series{{Points: points}}}.SVG())
	require.Equal(t, "M64.0 311.0h0L230.0 201.0M728.0 91.0h0", d.Paths[1].D)
}

func TestBarsShareAScaleByUnitAndAColorByName(t *testing.T) {
	d := parse(t, Bars{Groups: []Group{
		{"one", "MB/s", []Bar{{Name: "a", Value: 50, Min: 40, Max: 200}, {Name: "b", Value: math.NaN(), Note: "not run"}}},
		{"two", "MB/s", []Bar{{Name: "b", Value: 100}, {Name: "a", Value: 25}}},
		{"three", "ms", []Bar{{Name: "a", Value: 0.12345}}},
		{"four", "errors", []Bar{{Name: "a"}}},
	}}.SVG())
	bars := d.Rects[1:]
	widths := make([]float64, len(bars))
	for i, bar := range bars {
		_, err := fmt.Sscan(bar.Width, &widths[i])
		require.NoError(t, err)
	}
	full := widths[3]
	require.InDeltaSlice(t, []float64{full / 4, full / 2, full / 8, full, 1}, widths, 0.1)
	require.Equal(t, bars[0].Fill, bars[2].Fill)
	require.NotEqual(t, bars[0].Fill, bars[1].Fill)
	require.Len(t, d.Paths, 1, "whiskers")
	require.Subset(t, d.Texts, []string{"50 MB/s", "not run", "0.123 ms", "0 errors"})
}
