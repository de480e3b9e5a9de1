// Package suite runs the tests of a package that starts servers.
package suite

import (
	"flag"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
)

// patience is how long goroutines get to end on a busy machine.
const patience = 10 * time.Second

// Parallel is how many tests run at a time, unless the command line says otherwise. They mostly wait, so
// it is more than there are cores. A TestMain may raise it for tests that do little else.
var Parallel = 10

// Run returns the exit code for a TestMain. A goroutine that outlives the tests is a failure.
func Run(m *testing.M) int {
	_ = flag.Set("test.parallel", strconv.Itoa(Parallel)) // which package testing has defined
	loaded := goleak.IgnoreCurrent()                      // libraries start some as they are loaded
	if code := m.Run(); code != 0 {
		return code
	}
	for began := time.Now(); ; {
		leaks := goleak.Find(loaded)
		if leaks == nil || allOfPulsarsClient(leaks.Error()) {
			return 0
		}
		if time.Since(began) > patience {
			fmt.Fprintln(os.Stderr, "the tests have passed, but left goroutines behind:", leaks)
			return 1
		}
	}
}

// Closing Pulsar's Go client does not end all its goroutines.
func allOfPulsarsClient(stacks string) bool {
	return strings.Count(stacks, "\ncreated by ") == strings.Count(stacks, "\ncreated by github.com/apache/pulsar-client-go/")
}
