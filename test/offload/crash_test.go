//go:build integration

package offload

import (
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/archive"
	"github.com/varve/varve/internal/wire"
	varvev1 "github.com/varve/varve/proto/varve/v1"
	"github.com/varve/varve/test/internal/rig"
)

// kill kills the broker once provoke has brought it to the first trap, and each successor, which goes on with the work, at the next.
func (c *cluster) kill(provoke func(), traps ...*trap) {
	c.Helper()
	c.faults.set(traps[0])
	provoke()
	for i, t := range traps {
		c.await(t)
		c.broker.Kill()
		if t.release(); i+1 < len(traps) {
			c.faults.set(traps[i+1])
		}
		c.broker.Start()
	}
}

func (c *cluster) killAtEach(provoke func(), traps ...*trap) {
	for _, t := range traps {
		c.kill(provoke, t)
		c.offload()
	}
	c.audit()
}

func TestIntegrationKilledAtEachStepOfAnUpload(t *testing.T) {
	c := newCluster(t)
	c.killAtEach(c.closeLedger, after(intent), after("PUT .seg"), after("GET .seg"), before(commit), after(commit), before(drop), after(drop))
}

func TestIntegrationKilledAtEachStepOfAnUploadInParts(t *testing.T) {
	c := newCluster(t)
	c.killAtEach(c.closeLargeLedger, after("PART .seg"), before("COMPLETE .seg"), after("COMPLETE .seg"))
}

func TestIntegrationKilledAtEachStepOfACatalog(t *testing.T) {
	c := newCluster(t)
	c.killAtEach(c.closeLedger, after(reserve), after("PUT .cat"), before(raise), after(raise), after("DELETE .cat"))
}

func TestIntegrationUploadThatLandsAfterItsWritersDeathIsSwept(t *testing.T) {
	c := newCluster(t)
	late := c.faults.set(&trap{step: "PUT .seg", late: true})
	c.closeLedger()
	c.await(late)
	c.broker.Crash()
	c.offload()
	c.eventually("the successor to clear up", c.exact)
	late.release()
	require.ErrorContains(t, c.exact(), ".seg")
	c.audit()
}

func TestIntegrationAbandonedUploadsAreSwept(t *testing.T) {
	c := newCluster(t)
	c.closeLedger()
	c.offload()
	committed := keyOf(c.spans()[0].GetSpan().GetSegment())
	for _, key := range []string{committed, strings.Replace(committed, ".seg", "x.seg", 1), cold + "/" + archive.CatalogName(c.id, 1, "x")} {
		_, err := c.bucket().CreateMultipartUpload(c.ctx, &s3.CreateMultipartUploadInput{Bucket: &c.s3.Bucket, Key: &key})
		require.NoError(t, err)
	}
	c.broker.Crash()
	c.audit()
}

func TestIntegrationKilledAtEachStepOfAFold(t *testing.T) {
	c := newCluster(t)
	c.kill(c.closeLedgersToFold, after(manifestIntent), after("PUT .man"), before(fold), after(fold))
	c.audit()
	require.Positive(t, c.folds())
}

func TestIntegrationKilledAtEachStepOfAMigration(t *testing.T) {
	c := newCluster(t)
	c.closeLedgersToFold()
	c.offload()
	rig.Await(t, "a fold", func() bool { return c.folds() > 0 })
	c.setPolicy(&varvev1.Policy{}, "roll_entries")
	c.closeLargeLedger()
	c.offload()

	c.kill(func() { require.NoError(t, c.migrate(cold, colder, false)) },
		after("PUT .seg"), after("PUT .man"), before(move), after(move), after("PART .seg"))
	c.eventually("the migration to end", func() error { return c.migrate(cold, colder, true) })
	c.audit()
	require.False(t, slices.ContainsFunc(c.stored(), func(key string) bool {
		return strings.HasPrefix(key, cold+"/"+c.id+"/segments/") && !slices.Contains(c.foreign, key)
	}))
}

func TestIntegrationKilledAtEachStepOfRetention(t *testing.T) {
	c := newCluster(t)
	for _, next := range []*trap{after(trim), after("DELETE .seg"), after(strikeOff)} {
		c.closeLedger()
		c.offload()
		c.kill(func() { c.setPolicy(&varvev1.Policy{RetentionMillis: new(int64(0))}) }, next)
		c.eventually("the objects to go", c.exact)
		require.Empty(t, c.keys(wire.SpanPrefix))
		c.setPolicy(&varvev1.Policy{}, "retention_millis")
	}
	c.acknowledged = nil
	c.closeLedger()
	c.audit()
}

func TestIntegrationRepliesOfCommitsAreLost(t *testing.T) {
	c := newCluster(t)
	lose := func(s step, provoke func()) {
		lost := c.faults.set(after(s))
		provoke()
		c.await(lost)
		lost.release()
		c.offload()
	}
	for _, s := range []step{intent, commit, raise, drop, "PUT .seg"} {
		lose(s, c.closeLedger)
	}
	lose(fold, c.closeLedgersToFold)
	lose(move, func() { require.NoError(t, c.migrate(cold, colder, false)) })
	c.eventually("the migration to end", func() error { return c.migrate(cold, colder, true) })
	c.audit()
}

func TestIntegrationCommitWhoseOutcomeStaysUnknownKeepsItsSegment(t *testing.T) {
	c := newCluster(t)
	lost := c.faults.set(&trap{step: commit, through: true, repeats: true})
	c.closeLedger()
	c.await(lost)
	committed, err := c.referenced()
	require.NoError(t, err)
	require.Len(t, committed, 1)
	lost.release()
	rig.Await(t, "the broker to give up", func() bool { return strings.Contains(c.broker.Stderr(), "offloading failed") })
	c.audit()
	require.Subset(t, c.stored(), committed)
}
