package plot

import "strings"

// Bars is a chart of horizontal bars in groups. Each bar is labelled with its name and
// value, and bars of the same name have the same colour.
type Bars struct {
	Title  string
	Groups []Group
}

// Group is bars under one heading. Groups of the same Unit share a scale, which starts at 0.
type Group struct {
	Name, Unit string
	Bars       []Bar
}

// Bar is one value. One that is negative or not finite gets no bar, just its name and Note.
type Bar struct {
	Name  string
	Value float64
	// Min and Max, if Max is the greater, are the ends of a whisker.
	Min, Max float64
	// Note follows the value.
	Note string
}

const (
	barHeight = 14
	barDigits = 3
	gap       = 8
)

func (b Bar) drawn() bool { return finite(b.Value) && b.Value >= 0 }

func (b Bar) whiskered() bool { return b.drawn() && finite(b.Max) && b.Min >= 0 && b.Max > b.Min }

// reach returns the greatest value that the bar shows.
func (b Bar) reach() float64 {
	switch {
	case b.whiskered():
		return max(b.Value, b.Max)
	case b.drawn():
		return b.Value
	}
	return 0
}

func (b Bar) label(unit string) string {
	if !b.drawn() {
		return b.Note
	}
	return strings.Join(strings.Fields(number(b.Value, barDigits)+" "+unit+" "+b.Note), " ")
}

// barLayout is what the bars of a chart have in common.
type barLayout struct {
	left, length float64            // of the room for bars
	reach        map[string]float64 // by unit
	colors       map[string]string  // by name
}

func (b Bars) layout() barLayout {
	l := barLayout{reach: make(map[string]float64), colors: make(map[string]string)}
	var names, labels float64
	for _, g := range b.Groups {
		for _, bar := range g.Bars {
			names, labels = max(names, textWidth(bar.Name)), max(labels, textWidth(bar.label(g.Unit)))
			l.reach[g.Unit] = max(l.reach[g.Unit], bar.reach())
			if l.colors[bar.Name] == "" {
				l.colors[bar.Name] = color(len(l.colors))
			}
		}
	}
	l.left = margin + min(names, width/3) + gap
	l.length = width - l.left - gap - min(labels, width/3) - margin
	return l
}

// SVG draws the chart.
func (b Bars) SVG() string {
	var c canvas
	layout, y := b.layout(), margin+rowHeight/2.0
	for _, g := range b.Groups {
		y += 1.5 * rowHeight
		c.text(margin, y, "heading", g.Name)
		for _, bar := range g.Bars {
			y += rowHeight
			layout.draw(&c, y, bar, g.Unit)
		}
	}
	return c.svg(b.Title, y+rowHeight/2+margin)
}

func (l barLayout) draw(c *canvas, y float64, b Bar, unit string) {
	pixel := func(v float64) float64 {
		if v == 0 {
			return l.left
		}
		return l.left + v/l.reach[unit]*l.length
	}
	c.text(l.left-gap, y, "end", b.Name)
	if b.drawn() {
		c.add(`<rect x="%.1f" y="%.1f" width="%.1f" height="%d" fill="%s"/>`, l.left, y-barHeight/2, max(pixel(b.Value)-l.left, 1), barHeight, l.colors[b.Name])
	}
	if b.whiskered() {
		c.add(`<path d="M%.1f %.1fv6m0 -3H%.1fm0 -3v6" fill="none" class="whisker"/>`, pixel(b.Min), y-3, pixel(b.Max))
	}
	c.text(pixel(b.reach())+gap, y, "", b.label(unit))
}
