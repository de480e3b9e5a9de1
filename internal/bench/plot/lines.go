package plot

import (
	"fmt"
	"strings"
)

// Lines is a line chart.
type Lines struct {
	Title  string
	X, Y   Axis
	Series []Series
}

// Axis fits itself to the values. A linear one always includes 0.
type Axis struct {
	Label string
	Log   bool
	// Ticks replace the round values that the axis would choose. Those outside the values' range are left out.
	Ticks []Tick
}

// Tick is a labelled value of an axis.
type Tick struct {
	At    float64
	Label string
}

// Series is one line. A point that is not finite, or not above 0 on a logarithmic axis, leaves a gap in it.
type Series struct {
	Name   string
	Points []Point
	// Dashed lets a line show that lies under this one.
	Dashed bool
}

// Point is a point of a [Series].
type Point struct{ X, Y float64 }

const (
	areaHeight = 220
	areaLeft   = 64
	areaRight  = width - 2*margin
	keyLength  = 20
)

// SVG draws the chart.
func (l Lines) SVG() string {
	var xs, ys []float64
	for _, s := range l.Series {
		for _, p := range s.Points {
			xs, ys = append(xs, p.X), append(ys, p.Y)
		}
	}
	var c canvas
	top := l.legend(&c) + 2*rowHeight
	bottom := top + areaHeight
	x, y := newScale(l.X, xs), newScale(l.Y, ys)
	x.from, x.to, y.from, y.to = areaLeft, areaRight, bottom, top
	drawAxes(&c, x, y)
	for i, s := range l.Series {
		s.draw(&c, i, s.path(x, y))
	}
	return c.svg(l.Title, bottom+2*rowHeight+margin)
}

// legend returns the middle of its last row.
func (l Lines) legend(c *canvas) float64 {
	x, y := float64(margin), margin+1.75*rowHeight
	for i, s := range l.Series {
		room := keyLength + textWidth(s.Name) + margin
		if x > margin && x+room > width {
			x, y = margin, y+rowHeight
		}
		s.draw(c, i, fmt.Sprintf("M%.1f %.1fh%d", x, y, keyLength))
		c.text(x+keyLength+6, y, "", s.Name)
		x += room
	}
	return y
}

func drawAxes(c *canvas, x, y scale) {
	for _, t := range x.Ticks {
		if at := x.pixel(t.At); x.shows(t.At) {
			c.line(at, y.from, at, y.to, "grid")
			c.text(at, y.from+0.7*rowHeight, "middle", t.Label)
		}
	}
	for _, t := range y.Ticks {
		if at := y.pixel(t.At); y.shows(t.At) {
			c.line(x.from, at, x.to, at, "grid")
			c.text(x.from-8, at, "end", t.Label)
		}
	}
	c.text((x.from+x.to)/2, y.from+1.7*rowHeight, "middle", x.Label)
	c.text(margin, y.to-0.9*rowHeight, "", y.Label)
}

// path gives each stretch a step of no length, which the round cap turns into a dot if it has just one point.
func (s Series) path(x, y scale) string {
	var d strings.Builder
	joined := false
	for _, p := range s.Points {
		switch px, py := x.pixel(p.X), y.pixel(p.Y); {
		case !finite(px) || !finite(py):
			joined = false
		case joined:
			fmt.Fprintf(&d, "L%.1f %.1f", px, py)
		default:
			fmt.Fprintf(&d, "M%.1f %.1fh0", px, py)
			joined = true
		}
	}
	return d.String()
}

func (s Series) draw(c *canvas, index int, path string) {
	dashes := "none"
	if s.Dashed {
		dashes = "4 5"
	}
	c.add(`<path d="%s" fill="none" stroke="%s" stroke-width="2" stroke-dasharray="%s" stroke-linecap="round" stroke-linejoin="round"/>`, path, color(index), dashes)
}
