//go:build integration

package storage

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/client"
	"github.com/varve/varve/test/internal/rig"
)

func TestIntegrationAFullBookieTurnsReadOnlyAndBack(t *testing.T) {
	t.Parallel()
	const limit = 16 << 20
	c := newCluster(t, 2)
	small := c.addBookie("--disk-limit", "16MiB")
	early, kept, bulk := c.newTopic("early"), c.newTopic("kept"), c.newTopic("bulk")
	bulk.size = 16 << 10
	for _, topic := range []*topic{early, kept, bulk} {
		topic.write(10)
	}
	early.roll()
	spare := c.addBookie()

	// What is kept lies between what will be dropped, so only compaction can free the space.
	between := kept.flow()
	bulk.write(limit / bulk.size)
	between.stop()
	c.awaitState(small, "read-only")
	require.ElementsMatch(t, idsOf(c.bookies...), bulk.ledgers()[0].Bookies, "the spare should have taken over in mid-ledger")
	full := sizeOf(t, small.Data)
	require.Greater(t, full, limit/2)
	require.LessOrEqual(t, full, limit)
	c.readFromAlone(small, early)
	bulk.verify()
	require.Equal(t, "read-only", c.listed(small).State)

	c.cli.OK("offload", "policy", "set", "--default", "--after-age", "unlimited")
	c.cli.OK("store", "add", "archive", "file://"+t.TempDir())
	c.cli.OK("offload", "policy", "set", "bulk", "--keep-local", "0s")
	c.cli.OK("offload", "run", "bulk", "--wait")
	c.awaitState(small, "writable")
	rig.Await(t, "the space to be freed", func() bool { return sizeOf(t, small.folder("entries")) < limit/4 })
	bulk.verify()

	c.awaitFullReplication() // it refused an entry or two that the others acknowledged
	spare.Stop()
	c.awaitState(spare, "down")
	early.write(10)
	c.readFromAlone(small, early)
	spare.Start()
	c.readWithout(c.bookies[:2], kept)
}

func TestIntegrationRecoveryWaitsForTheOneGoodCopy(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	topic, damaged, paused, without := c.newTopic("t"), c.bookies[0], c.bookies[1], c.bookies[2]
	topic.write(10)
	without.Pause()
	topic.write(1)
	c.brokers[0].Kill()
	without.Crash()
	last := topic.value(10)
	require.Zero(t, find(t, without.Data, last))
	damaged.stopAndDamageEntryLog(t, last)
	damaged.Start()
	paused.Pause()

	c.brokers[0].Start()
	c.awaitState(paused, "down")
	phrases := []string{"to recover ledger", paused.id, damaged.id, "Start its bookies again"}
	topic.requireRefusal(7*time.Second, phrases...)
	read, _ := c.cli.GivenUp(7*time.Second, phrases, "read", "t")
	requireFailure(t, read, 1, phrases...)

	paused.Resume()
	topic.write(1)
	topic.verify()
	c.awaitFullReplication()
	c.requireCopies(3, topic)
}

func TestIntegrationAWipedBookieJoinsAsANewOne(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3, "--repair-delay", "1s")
	topic, old := c.newTopic("t", "--roll-entries", "20"), c.bookies[0]
	topic.write(50)
	old.Kill()
	require.NoError(t, os.RemoveAll(old.Data))
	server := *old.Server
	fresh := c.join(&server)
	require.NotEqual(t, old.id, fresh.id)

	rig.Await(t, "the old bookie to be replaced", func() bool { return c.listed(old).Ledgers == 0 })
	require.Equal(t, "down", c.listed(old).State)
	require.Zero(t, c.status().UnderReplicated)
	requireFailure(t, c.cli.Run("bookie", "drain", old.BookieAddr), 1, "several", old.id, fresh.id)
	c.readFromAlone(fresh, topic)
}

func TestIntegrationAnIntactDiskAtANewAddressKeepsItsData(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	topic, moved := c.newTopic("t", "--roll-entries", "20"), c.bookies[0]
	topic.write(50)
	topic.roll()
	moved.Kill()
	addr, data := rig.FreeAddr(t), filepath.Join(t.TempDir(), "moved")
	require.NoError(t, os.Rename(moved.Data, data))
	setFlags(moved.Server, "--bookie-listen", addr, "--data", data)
	moved.Start()

	rig.Await(t, "the new address to be listed", func() bool { return c.listed(moved).Address == addr })
	require.Len(t, c.status().Bookies, 3)
	c.requireNoCopying()
	require.Zero(t, c.status().UnderReplicated)
	topic.write(10)
	c.readFromAlone(moved, topic)
}

func TestIntegrationForeignFoldersAreRefusedUntouched(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 2)
	topic, one, other := c.newTopic("t", "--quorum", "2/2/2"), c.bookies[0], c.bookies[1]
	topic.write(20)
	topic.roll()
	one.Kill()
	other.Kill()
	elsewhere := rig.NewServer(t, []string{"meta"})
	elsewhere.Start()
	before := checksums(t, one.Data, other.Data)

	for _, mistake := range []struct{ flags, phrases []string }{
		{[]string{"--meta", elsewhere.MetaAddr}, []string{"belongs to another cluster", one.Data, "point --meta at"}},
		{[]string{"--journal", other.folder("journal")}, []string{"belongs to another bookie", other.id, "give --journal"}},
	} {
		result := rig.Start(t, rig.Command{Args: slices.Concat(one.Command.Args, mistake.flags)}).Wait()
		requireFailure(t, result, 1, mistake.phrases...)
		require.Equal(t, before, checksums(t, one.Data, other.Data))
	}
	one.Start()
	other.Start()
	c.requireCopies(2, topic)
}

func TestIntegrationATornJournalTailBootsUnaided(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	topic, b := c.newTopic("t"), c.bookies[0]
	_, last, size := b.killBeforeCheckpoint(topic)
	last.overwrite(t, size, 300) // a value ends its record, so this is where the next write began
	b.Start()
	c.readFromAlone(b, topic)
	require.NotRegexp(t, "level=ERROR|may be lost", b.Stderr())
}

func TestIntegrationDamageIsReportedAndRepairedFromPeers(t *testing.T) {
	t.Parallel()
	for _, damage := range []struct {
		name, report string
		inflict      func(testing.TB, *bookie, *topic)
	}{
		{"journal", "the journal is damaged", func(t testing.TB, b *bookie, topic *topic) {
			first, _, _ := b.killBeforeCheckpoint(topic)
			first.overwrite(t, 0, 8)
		}},
		{"entry log", "entries are damaged", func(t testing.TB, b *bookie, topic *topic) {
			b.stopAndDamageEntryLog(t, topic.value(45)) // in the open ledger, and nobody reads it
		}},
		{"index", "the index is damaged", func(t testing.TB, b *bookie, topic *topic) {
			// The rebuild finds whatever is in the entry logs or lingers in the journal, so one entry must be in neither.
			b.stopAndDamageEntryLog(t, topic.value(5))
			if stale := find(t, b.folder("journal"), topic.value(5)); stale != (place{}) {
				stale.overwrite(t, 0, 8)
			}
			eachFile(t, b.folder("index"), func(path string, content []byte) {
				if strings.HasPrefix(filepath.Base(path), "MANIFEST") {
					place{path: path}.overwrite(t, 0, len(content))
				}
			})
		}},
	} {
		t.Run(damage.name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, 3)
			topic, b := c.newTopic("t", "--roll-entries", "20"), c.bookies[0]
			topic.write(50)
			damage.inflict(t, b, topic)
			b.Start()
			awaitLog(t, b.Server, damage.report)
			rig.Await(t, "a repair", func() bool { return c.repaired() > 0 })
			c.awaitFullReplication()
			c.readFromAlone(b, topic)
		})
	}
}

func TestIntegrationConsumingAndRetentionGetAFullClusterGoingAgain(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 0)
	only := c.addBookie("--disk-limit", "16MiB")
	topic := c.newTopic("t", "--quorum", "1/1/1")
	c.cli.OK("subscription", "create", "t", "s")
	topic.size = 64 << 10
	flow := topic.start(c.brokers[0].Addr, 1000, func(*client.Producer) error { return nil })
	c.awaitState(only, "read-only")
	c.brokers[0].Kill() // the next one has no cursor ledger, and the marks are in no snapshot
	// What the producer still holds would fill the disk again.
	require.NoError(t, flow.conn.Close())
	<-flow.ended
	c.brokers[0].Start()

	first := topic.ledgers()
	topic.setPolicy("--retention-time", "0s")
	c.cli.OK("subscription", "skip", "t", "s", "--all", "--yes")
	rig.Await(t, "the first ledger to go", func() bool {
		now := topic.ledgers()
		return len(now) == 0 || now[0].Ledger != first[0].Ledger
	})
	c.awaitState(only, "writable")
}
