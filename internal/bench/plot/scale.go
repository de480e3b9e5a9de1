package plot

import "math"

const (
	wantedSteps = 6
	tickDigits  = 6
)

// scale lays an axis out between two pixels.
type scale struct {
	Axis
	low, high float64 // after the logarithm, if there is one
	from, to  float64
}

// place returns where a value is on an unbounded axis. That is not finite for one that cannot be shown.
func (a Axis) place(v float64) float64 {
	if a.Log {
		return math.Log10(v)
	}
	return v
}

// newScale fits an axis to values, and gives it ticks unless it has its own.
func newScale(axis Axis, values []float64) scale {
	s := scale{Axis: axis, low: math.Inf(1), high: math.Inf(-1)}
	for _, v := range values {
		if at := axis.place(v); finite(at) {
			s.low, s.high = min(s.low, at), max(s.high, at)
		}
	}
	if !axis.Log || s.low > s.high {
		s.low, s.high = min(s.low, 0), max(s.high, 0)
	}
	if s.low == s.high {
		s.high++
	}
	if axis.Ticks == nil {
		s.roundOut()
	}
	return s
}

// roundOut widens the scale to round values, and puts a tick at each step.
func (s *scale) roundOut() {
	step := roundStep((s.high - s.low) / wantedSteps)
	if s.Log {
		step = max(math.Floor(step), 1)
	}
	// A run of 10.02 seconds does not need an axis up to 12.
	const overhang = 0.1
	first, last := math.Floor(s.low/step), math.Ceil(s.high/step-overhang)
	s.low, s.high = first*step, max(last*step, s.high)
	for i := first; i <= last; i++ {
		v := i * step
		if s.Log {
			v = math.Pow(10, v)
		}
		s.Ticks = append(s.Ticks, Tick{v, number(v, tickDigits)})
	}
}

// roundStep returns the least of 1, 2 or 5 times a power of ten that reaches least.
func roundStep(least float64) float64 {
	power := math.Pow(10, math.Floor(math.Log10(least)))
	for _, factor := range []float64{1, 2, 5} {
		if factor*power >= least {
			return factor * power
		}
	}
	return 10 * power
}

func (s scale) pixel(v float64) float64 {
	return s.from + (s.to-s.from)*(s.place(v)-s.low)/(s.high-s.low)
}

func (s scale) shows(v float64) bool {
	at, slack := s.place(v), (s.high-s.low)/1e6
	return at >= s.low-slack && at <= s.high+slack
}
