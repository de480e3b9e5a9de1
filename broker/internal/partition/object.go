package partition

import (
	"regexp"
	"strconv"
	"sync"
)

var ledgerObject = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^([^/]+)/segments/[^/]+/[^/]+/[^/]+/([A-Za-z0-9_-]{1,64})/(0|[1-9]\d{0,3})/(\d{19})-([A-Za-z0-9_-]{1,64})\.(seg|man)$`)
})

// ObjectName is what the name of a segment or a manifest says.
type ObjectName struct {
	Cluster, TopicUID, Attempt string
	Partition                  int
	Ledger                     int64
	Manifest                   bool
}

// ParseObjectName takes only names that a log can have written, since an object of such a name is deleted if no record has it.
func ParseObjectName(name string) (ObjectName, bool) {
	m := ledgerObject().FindStringSubmatch(name)
	if m == nil {
		return ObjectName{}, false
	}
	partition, _ := strconv.Atoi(m[3]) // it has four digits at most
	ledger, err := strconv.ParseInt(m[4], 10, 64)
	return ObjectName{Cluster: m[1], TopicUID: m[2], Partition: partition, Ledger: ledger, Attempt: m[5], Manifest: m[6] == "man"}, err == nil
}
