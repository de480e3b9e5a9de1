// Package plot draws charts as SVG, for a file of their own or for inlining in HTML.
//
// A chart paints its own background, and follows the viewer's choice of a light or a dark
// scheme, so it is readable on any page. All text is escaped.
package plot

import (
	"encoding/xml"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Sizes are in pixels.
const (
	width     = 760
	margin    = 16
	rowHeight = 20
	charWidth = 7 // a generous mean, since only the viewer knows the font

	style = `.plot{font:12px system-ui,sans-serif;--paper:#fff;--ink:#1f2328;--grid:#dde1e6}` +
		`@media(prefers-color-scheme:dark){.plot{--paper:#0d1117;--ink:#e6edf3;--grid:#30363d}}` +
		`.plot .paper{fill:var(--paper,#fff)}.plot text{fill:var(--ink,#1f2328)}` +
		`.plot .grid{stroke:var(--grid,#dde1e6)}.plot .whisker{stroke:var(--ink,#1f2328)}` +
		`.plot .title{font-size:15px;font-weight:600}.plot .heading{font-weight:600}` +
		`.plot .end{text-anchor:end}.plot .middle{text-anchor:middle}`
)

// colors all stand out from both backgrounds.
var colors = [...]string{"#2f81d6", "#e0701a", "#1a9e74", "#c45fa5", "#b39400", "#8a6fe0", "#d9485a", "#7d8590"}

func color(i int) string { return colors[i%len(colors)] }

// canvas collects the elements of a chart.
type canvas struct{ body strings.Builder }

func (c *canvas) add(format string, args ...any) { fmt.Fprintf(&c.body, format+"\n", args...) }

// text draws s with its vertical middle at y.
func (c *canvas) text(x, y float64, class, s string) {
	c.add(`<text x="%.1f" y="%.1f" class="%s">%s</text>`, x, y+4, class, escape(s))
}

func (c *canvas) line(x1, y1, x2, y2 float64, class string) {
	c.add(`<line x1="%.1f" y1="%.1f" x2="%.1f" y2="%.1f" class="%s"/>`, x1, y1, x2, y2, class)
}

// svg returns the whole chart. The title takes the first row below the margin.
func (c *canvas) svg(title string, height float64) string {
	var whole canvas
	whole.add(`<svg xmlns="http://www.w3.org/2000/svg" class="plot" role="img" width="%[1]d" height="%.0[2]f" viewBox="0 0 %[1]d %.0[2]f">`, width, height)
	whole.add(`<title>%s</title><style>%s</style>`, escape(title), style)
	whole.add(`<rect class="paper" width="100%%" height="100%%" fill="#fff"/>`)
	whole.text(margin, margin+rowHeight/2, "title", title)
	return whole.body.String() + c.body.String() + "</svg>\n"
}

func escape(s string) string {
	var out strings.Builder
	_ = xml.EscapeText(&out, []byte(s)) // into memory
	return out.String()
}

func textWidth(s string) float64 { return float64(charWidth * utf8.RuneCountInString(s)) }

func finite(v float64) bool { return !math.IsNaN(v) && !math.IsInf(v, 0) }

// number writes a value to so many significant digits, with k, M or G from 10,000 on.
func number(v float64, digits int) string {
	v, _ = strconv.ParseFloat(strconv.FormatFloat(v, 'g', digits, 64), 64)
	unit, suffix := 1.0, ""
	switch size := math.Abs(v); {
	case size >= 1e12 || size > 0 && size < 1e-6:
		return strconv.FormatFloat(v, 'g', -1, 64)
	case size >= 1e9:
		unit, suffix = 1e9, "G"
	case size >= 1e6:
		unit, suffix = 1e6, "M"
	case size >= 1e4:
		unit, suffix = 1e3, "k"
	}
	return strconv.FormatFloat(v/unit, 'f', -1, 32) + suffix
}
