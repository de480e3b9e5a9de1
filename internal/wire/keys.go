// Package wire holds the protocol between brokers and bookies, the records stored
// in etcd, and their keys.
//
//	cluster                            ClusterRecord
//	ledger-counter                     LedgerCounter
//	ledgers/LEDGER                     LedgerRecord
//	bookies/ID                         BookieRecord
//	live/bookies/ID                    BookieLease, under the bookie's lease
//	drains/ID                          DrainRecord
//	auditor                            AuditorRecord, under the auditing broker's lease
//	repairs/LEDGER                     RepairTask, not padded
//	live/brokers/ID                    BrokerRecord, under the broker's lease
//	live/demands/ADDRESS               DemandRecord, under the broker's lease
//	tenants/TENANT                     TenantRecord
//	namespaces/TENANT/NAMESPACE        NamespaceRecord
//	grants/TENANT/NAMESPACE[/TOPIC]    GrantsRecord
//	topics/TENANT/NAMESPACE/TOPIC      TopicRecord
//	policies/cluster                   varve.v1.Policy
//	policies/namespace/TENANT/NAME     varve.v1.Policy
//	policies/topic/UID                 varve.v1.Policy
//	schemas/UID/versions               SchemasRecord
//	stores/NAME                        StoreRecord
//	remotes/NAME                       RemoteRecord
//	owners/UID/PARTITION               OwnerRecord, under the owner's lease
//	spans/UID/PARTITION/LEDGER         SpanRecord
//	state/UID/PARTITION                StateRecord
//	trims/UID/PARTITION                TrimRecord
//	checkpoints/UID/PARTITION          CheckpointRecord
//	catalogs/STORE                     CatalogRecord
//	garbage/UID/PARTITION/...          GarbageRecord; those of store checks are under garbage/checks/
//	restore                            RestoreRecord
//	restore-turn                       RestoreRecord, written with each restored topic
//	restoring/UID                      RestoreRecord, empty, while a topic is half restored
//	restored/TENANT/NAMESPACE/TOPIC    varve.v1.RestoreClusterResponse
//	fencing/TENANT/NAMESPACE/TOPIC     DeletionRecord
//	deletions/UID                      DeletionRecord
//	reaper                             ReaperRecord, under the reaping broker's lease
//
// Numbers in keys are padded with zeros, so that keys sort as the numbers do.
package wire

import (
	"fmt"
	"strconv"
	"strings"
)

// Keys, and prefixes of keys.
const (
	ClusterKey = "cluster"
	// RetiredKey is created by the transaction that raises the cluster's format above this release's. Every write has the condition that it is absent.
	RetiredKey        = "retired-format/1"
	LedgerCounterKey  = "ledger-counter"
	LedgerPrefix      = "ledgers/"
	BookiePrefix      = "bookies/"
	BookieLeasePrefix = "live/bookies/"
	AuditorKey        = "auditor"
	RepairPrefix      = "repairs/"
	DrainPrefix       = "drains/"
	BrokerLeasePrefix = "live/brokers/"
	DemandPrefix      = "live/demands/"
	TenantPrefix      = "tenants/"
	NamespacePrefix   = "namespaces/"
	GrantPrefix       = "grants/"
	TopicPrefix       = "topics/"
	PolicyPrefix      = "policies/"
	SchemaPrefix      = "schemas/"
	StorePrefix       = "stores/"
	RemotePrefix      = "remotes/"
	OwnerPrefix       = "owners/"
	SpanPrefix        = "spans/"
	StatePrefix       = "state/"
	TrimPrefix        = "trims/"
	CheckpointPrefix  = "checkpoints/"
	CatalogPrefix     = "catalogs/"
	GarbagePrefix     = "garbage/"
	RestoreKey        = "restore"
	RestoreTurnKey    = "restore-turn"
	RestoringPrefix   = "restoring/"
	RestoredPrefix    = "restored/"
	FencingPrefix     = "fencing/"
	DeletionPrefix    = "deletions/"
	ReaperKey         = "reaper"
)

// LedgerKey is the key of a ledger's LedgerRecord.
func LedgerKey(ledger int64) string { return fmt.Sprintf("%s%019d", LedgerPrefix, ledger) }

// SchemasKey is the key of a topic's SchemasRecord.
func SchemasKey(topicUID string) string { return SchemaPrefix + topicUID + "/versions" }

// PartitionKey is the key of a partition's record under one of the prefixes that end in UID/PARTITION.
func PartitionKey(prefix, topicUID string, partition int) string {
	return fmt.Sprintf("%s%s/%04d", prefix, topicUID, partition)
}

// SpanKey is the key of the SpanRecord of a partition's ledger.
func SpanKey(topicUID string, partition int, ledger int64) string {
	return fmt.Sprintf("%s/%019d", PartitionKey(SpanPrefix, topicUID, partition), ledger)
}

// GarbageKey is the key of the GarbageRecord with the objects of a ledger that was deleted.
func GarbageKey(topicUID string, partition int, ledger int64) string {
	return fmt.Sprintf("%s/%019d", PartitionKey(GarbagePrefix, topicUID, partition), ledger)
}

// LastNumber returns the number that ends a key, such as the id in a LedgerKey.
func LastNumber(key string) (int64, error) {
	n, err := strconv.ParseInt(key[strings.LastIndexByte(key, '/')+1:], 10, 64)
	if err != nil {
		return 0, fmt.Errorf("etcd key %q does not end in a number: %w", key, err)
	}
	return n, nil
}

// PolicyKind is the kind of scope that a policy has.
type PolicyKind string

// The kinds of policy. A namespace's is kept under its full name, and a topic's under its uid.
const (
	ClusterPolicy   PolicyKind = "cluster"
	NamespacePolicy PolicyKind = "namespace"
	TopicPolicy     PolicyKind = "topic"
)

// PolicyKey is the key of a policy. The cluster's has no name.
func PolicyKey(kind PolicyKind, name string) string {
	if kind == ClusterPolicy {
		return PolicyPrefix + string(kind)
	}
	return PolicyPrefix + string(kind) + "/" + name
}

// ParsePolicyKey undoes PolicyKey.
func ParsePolicyKey(key string) (_ PolicyKind, name string) {
	kind, name, _ := strings.Cut(strings.TrimPrefix(key, PolicyPrefix), "/")
	return PolicyKind(kind), name
}
