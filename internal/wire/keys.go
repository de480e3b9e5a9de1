// Package wire holds the protocol between brokers and bookies, the records stored
// in etcd, and their keys.
//
//	cluster                            ClusterRecord
//	ledger-counter                     LedgerCounter
//	ledgers/LEDGER                     LedgerRecord
//	bookies/ID                         BookieRecord
//	live/bookies/ID                    BookieLease, under the bookie's lease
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
	ClusterKey        = "cluster"
	LedgerCounterKey  = "ledger-counter"
	LedgerPrefix      = "ledgers/"
	BookiePrefix      = "bookies/"
	BookieLeasePrefix = "live/bookies/"
)

// LedgerKey is the key of a ledger's LedgerRecord.
func LedgerKey(ledger int64) string { return fmt.Sprintf("%s%019d", LedgerPrefix, ledger) }

// LastNumber returns the number that ends a key, such as the id in a LedgerKey.
func LastNumber(key string) (int64, error) {
	n, err := strconv.ParseInt(key[strings.LastIndexByte(key, '/')+1:], 10, 64)
	if err != nil {
		return 0, fmt.Errorf("etcd key %q does not end in a number: %w", key, err)
	}
	return n, nil
}
