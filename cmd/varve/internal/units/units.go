// Package units reads and writes sizes and durations as people type them.
package units

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// Unlimited is the value of a limit given as "unlimited".
const Unlimited = -1

const day = 24 * time.Hour

var (
	// A comma is left out on purpose: "1,5GB" is 1.5 GB to some and would be read as 15.
	sizeForm = regexp.MustCompile(`^(\d+\.?\d*|\.\d+) ?([A-Za-z]*)$`)
	daysForm = regexp.MustCompile(`^(\d+\.?\d*|\.\d+)d([0-9.].*)?$`)

	errSize     = errors.New("write a size such as 512MiB, 1.5GB or 100")
	errDuration = errors.New("write a duration such as 90s, 12h or 7d")
)

// ParseSize reads a number of bytes, such as 512MiB, 1.5GB or 100.
func ParseSize(s string) (int64, error) {
	form := sizeForm.FindStringSubmatch(s)
	if form == nil || form[2] == "" && strings.Contains(s, ".") {
		return 0, errSize
	}
	n, err := humanize.ParseBytes(s)
	if err != nil || n > math.MaxInt64 {
		return 0, errSize
	}
	return int64(n), nil
}

// FormatSize writes n exactly, in the largest unit that divides it.
func FormatSize(n int64) string {
	if n == Unlimited {
		return "unlimited"
	}
	for _, unit := range []struct {
		name string
		size int64
	}{
		{"TiB", 1 << 40}, {"TB", 1e12}, {"GiB", 1 << 30}, {"GB", 1e9},
		{"MiB", 1 << 20}, {"MB", 1e6}, {"KiB", 1 << 10}, {"kB", 1e3},
	} {
		if n > 0 && n%unit.size == 0 {
			return strconv.FormatInt(n/unit.size, 10) + unit.name
		}
	}
	return strconv.FormatInt(n, 10)
}

// ParseDuration reads a duration that is not negative, such as 90s, 12h, 7d or 1d12h.
func ParseDuration(s string) (time.Duration, error) {
	var days time.Duration
	if form := daysForm.FindStringSubmatch(s); form != nil {
		n, err := strconv.ParseFloat(form[1], 64)
		if err != nil || n*float64(day) >= math.MaxInt64 {
			return 0, errDuration
		}
		if days, s = time.Duration(n*float64(day)), form[2]; s == "" {
			return days, nil
		}
	}
	d, err := time.ParseDuration(s)
	if err != nil || d < 0 || d > math.MaxInt64-days {
		return 0, errDuration
	}
	return days + d, nil
}

// FormatDuration writes d exactly, without the units that are zero.
func FormatDuration(d time.Duration) string {
	switch d {
	case Unlimited:
		return "unlimited"
	case 0:
		return "0s"
	}
	var b strings.Builder
	for _, unit := range []struct {
		name string
		size time.Duration
	}{{"d", day}, {"h", time.Hour}, {"m", time.Minute}} {
		if d >= unit.size {
			fmt.Fprintf(&b, "%d%s", d/unit.size, unit.name)
			d %= unit.size
		}
	}
	if d > 0 {
		b.WriteString(d.String())
	}
	return b.String()
}

// Size is a number of bytes as the value of a flag.
type Size int64

// Set implements pflag.Value.
func (v *Size) Set(s string) error {
	n, err := ParseSize(s)
	if err == nil {
		*v = Size(n)
	}
	return err
}

func (v *Size) String() string { return FormatSize(int64(*v)) }

// Type implements pflag.Value.
func (*Size) Type() string { return "SIZE" }

// Duration is a length of time as the value of a flag.
type Duration time.Duration

// Set implements pflag.Value.
func (v *Duration) Set(s string) error {
	d, err := ParseDuration(s)
	if err == nil {
		*v = Duration(d)
	}
	return err
}

func (v *Duration) String() string { return FormatDuration(time.Duration(*v)) }

// Type implements pflag.Value.
func (*Duration) Type() string { return "DURATION" }

// ParseLimit is parse, except that it also takes "unlimited".
func ParseLimit[T ~int64](s string, parse func(string) (T, error)) (T, error) {
	if s == "unlimited" {
		return Unlimited, nil
	}
	n, err := parse(s)
	if err != nil {
		return 0, fmt.Errorf("%w, or unlimited", err)
	}
	return n, nil
}
