package restore

import (
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/offload"
	varvev1 "github.com/varve/varve/proto/varve/v1"
	"github.com/varve/varve/test/internal/rig"
)

func (c cluster) tryTakeOver(f *forge, without ...string) (report, error) {
	return c.tryRestore(&varvev1.RestoreClusterRequest{Url: f.url(), Source: f.header.GetCluster(), TakeOver: true, WithoutStores: without})
}

// twoStores has a topic whose segments are in store b.
func twoStores(t *testing.T) (*forge, *forgedTopic) {
	f := newForge(t, "a")
	f.dirs["b"] = filepath.Join(t.TempDir(), "b")
	topic := f.topic("t", 0)
	f.ledgers(topic, "b", 2)
	f.catalog("b")
	f.catalog("main")
	return f, topic
}

func TestAClusterHasOneHeir(t *testing.T) {
	t.Parallel()
	f, topic := twoStores(t)
	clusters := []cluster{inProcess(t), inProcess(t)}
	var calls sync.WaitGroup
	var errs [2]error
	for i, c := range clusters {
		calls.Go(func() { _, errs[i] = c.tryTakeOver(f) })
	}
	calls.Wait()
	if errs[0] != nil && errs[1] != nil { // both gave way
		_, errs[0] = clusters[0].tryTakeOver(f)
	}
	won := 0
	if errs[0] != nil {
		won = 1
	}
	heir, other := clusters[won], clusters[1-won]
	require.NoError(t, errs[won])
	require.ErrorContains(t, errs[1-won], heir.id)

	heir.ok(heir.RemoveStore(t.Context(), &varvev1.RemoveStoreRequest{Name: "main"}))
	require.Empty(t, objects(filepath.Join(f.dirs["main"], "a"), ".cat"))
	f.catalog("main") // as if that store had not answered
	_, err := other.tryTakeOver(f)
	require.ErrorContains(t, err, "taken over by cluster "+heir.id)
	require.Equal(t, topic.messages, heir.read("t"))
}

func TestTakeOverGivesWayToARival(t *testing.T) {
	t.Parallel()
	f, _ := twoStores(t)
	rival, c := newForge(t, "rival"), inProcess(t)
	rival.dirs, rival.header.TakingOver = f.dirs, "a"
	rival.catalog("b")
	_, err := c.tryTakeOver(f)
	require.ErrorContains(t, err, "cluster rival is taking cluster a over too")
	require.Empty(t, c.topics())
}

func TestANewerCatalogIsNeverPassedOver(t *testing.T) {
	t.Parallel()
	raise := func(catalog string) {
		b, err := os.ReadFile(catalog)
		require.NoError(t, err)
		rig.RaiseCatalog(b)
		require.NoError(t, os.WriteFile(catalog, b, 0o644))
	}
	f, _ := twoStores(t)
	heir, c := newForge(t, "heir"), inProcess(t)
	heir.dirs, heir.header.Adopted = f.dirs, []string{"a"}
	raise(heir.catalog("b"))
	_, err := c.tryTakeOver(f)
	require.ErrorContains(t, err, "cluster heir may have taken the source over")
	require.Empty(t, c.topics())

	raise(f.catalog("b"))
	_, err = offload.OpenHistory(t.Context(), f.url(), offload.HistoryConfig{Source: "a"})
	require.ErrorIs(t, err, offload.ErrNewerFormat)
}

func TestAStoreThatCannotBeReached(t *testing.T) {
	t.Parallel()
	f, c := newForge(t, "a"), inProcess(t)
	f.dirs["b"] = filepath.Join(t.TempDir(), "b")
	topic := f.topic("t", 2)
	f.catalog("main")
	known := topic.messages
	f.ledgers(topic, "b", 1)
	f.catalog("b")
	require.NoError(t, os.RemoveAll(f.dirs["b"]))

	got, err := tryCat(t, openHistory(t, f.url(), ""), "t", 0, offload.Range{})
	require.ErrorIs(t, err, offload.ErrIncomplete)
	require.ErrorContains(t, err, "store b")
	require.Equal(t, known, got)
	_, err = c.tryTakeOver(f)
	require.ErrorContains(t, err, "--without-store b")
	_, err = c.tryTakeOver(f, "typo")
	require.ErrorContains(t, err, `no store "typo"`)
	require.Len(t, c.stores(), 1)
	r, err := c.tryTakeOver(f, "b")
	require.NoError(t, err)
	require.Contains(t, r.warnings[0], "later messages")
	require.Equal(t, known, c.read("t"))
}

func TestTakeOverSeesItsSourceLiveInAnotherStore(t *testing.T) {
	t.Parallel()
	f, _ := twoStores(t)
	// The catalog is written beforehand, so that it appears at once.
	later := f.catalog("b")
	require.NoError(t, os.Rename(later, later+".aside"))
	var last error
	for resp, err := range inProcess(t).RestoreCluster(t.Context(), &varvev1.RestoreClusterRequest{Url: f.url(), TakeOver: true}) {
		if last = err; resp.GetSource() != nil {
			require.NoError(t, os.Rename(later+".aside", later))
		}
	}
	require.ErrorContains(t, last, "may still be running")
}

func TestRestoreWaitsForATrialsDeletion(t *testing.T) {
	t.Parallel()
	f, c := newForge(t, "a"), inProcess(t)
	topic := f.topic("t", 1)
	f.catalog("main")
	c.restore(f.url(), false)
	c.produce("t", 3)
	c.offload("t")
	own := objects(folderOf(c.stores()["default"].GetUrl()), ".seg")
	require.Len(t, own, 1)
	unblock := block(t, filepath.Dir(own[0]))
	c.ok(c.DeleteTopic(t.Context(), &varvev1.DeleteTopicRequest{Topic: "t"}))
	done := make(chan error, 1)
	go func() {
		_, err := c.tryTakeOver(f)
		done <- err
	}()
	require.Never(t, func() bool { return len(done) > 0 }, 4*time.Second, 50*time.Millisecond)
	unblock()
	require.NoError(t, <-done)
	require.NoFileExists(t, own[0])
	require.Equal(t, topic.messages, cat(t, openHistory(t, f.url(), ""), "t"))
}

func TestAnUnreadableNeighbour(t *testing.T) {
	t.Parallel()
	f := newForge(t, "a")
	topic := f.topic("t", 1)
	f.catalog("main")
	dir := filepath.Join(f.dirs["main"], "backups", "catalog")
	require.NoError(t, os.MkdirAll(dir, 0o755))
	block(t, dir)
	require.Equal(t, topic.messages, cat(t, openHistory(t, f.url(), "a"), "t"))
	for _, source := range []string{"", "backups"} {
		_, err := offload.OpenHistory(t.Context(), f.url(), offload.HistoryConfig{Source: source})
		require.ErrorContains(t, err, "backups")
	}
	r, err := inProcess(t).tryTakeOver(f)
	require.NoError(t, err)
	require.Len(t, r.warnings, 1)
	require.Contains(t, r.warnings[0], "backups  cannot be read")
}
