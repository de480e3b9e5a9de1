package pulsar

import (
	"errors"
	"strconv"
	"strings"

	"github.com/varve/varve/internal/names"
	varvev1 "github.com/varve/varve/proto/varve/v1"
)

const partitionSuffix = "-partition-"

// Whole is the Partition of a name without the suffix.
const Whole = -1

// ErrNonPersistent is the error for the name of such a topic.
var ErrNonPersistent = errors.New("non-persistent topics are not supported: use persistent://")

// Name is a topic as Pulsar's clients name it. To them, each partition is a topic called NAME-partition-N.
type Name struct {
	Topic     names.Topic
	Partition int
}

// ParseName parses a short or a full name.
func ParseName(s string) (Name, error) {
	if strings.HasPrefix(s, "non-persistent://") {
		return Name{}, ErrNonPersistent
	}
	name := Name{Partition: Whole}
	if at := strings.LastIndex(s, partitionSuffix); at >= 0 {
		digits := s[at+len(partitionSuffix):]
		if n, err := strconv.Atoi(digits); err == nil && n >= 0 && strconv.Itoa(n) == digits {
			s, name.Partition = s[:at], n
		}
	}
	var err error
	name.Topic, err = names.ParseTopic(strings.Clone(s))
	return name, err
}

// String returns the full name.
func (n Name) String() string {
	if n.Partition == Whole {
		return "persistent://" + n.Topic.String()
	}
	return "persistent://" + n.Topic.String() + partitionSuffix + strconv.Itoa(n.Partition)
}

// TypeNames has Pulsar's words for the types of subscription.
var TypeNames = map[varvev1.SubscriptionType]string{
	varvev1.SubscriptionType_SUBSCRIPTION_TYPE_EXCLUSIVE:  "Exclusive",
	varvev1.SubscriptionType_SUBSCRIPTION_TYPE_FAILOVER:   "Failover",
	varvev1.SubscriptionType_SUBSCRIPTION_TYPE_SHARED:     "Shared",
	varvev1.SubscriptionType_SUBSCRIPTION_TYPE_KEY_SHARED: "Key_Shared",
}
