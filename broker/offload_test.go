package broker_test

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/varve/varve/internal/archive"
	"github.com/varve/varve/internal/objstore"
	"github.com/varve/varve/internal/s3test"
	varvev1 "github.com/varve/varve/proto/varve/v1"
	"github.com/varve/varve/varvetest"
)

// tiers draws the ledgers: b is on bookies, s is in a store, and B is both.
func (f *fixture) tiers() string {
	var picture strings.Builder
	for _, l := range f.ledgers() {
		switch {
		case l.GetStore() == "":
			picture.WriteByte('b')
		case len(l.GetBookies()) == 0:
			picture.WriteByte('s')
		default:
			picture.WriteByte('B')
		}
	}
	return picture.String()
}

func (f *fixture) awaitTiers(want string) {
	f.Helper()
	f.await("the tiers "+want, func() bool { return f.tiers() == want })
}

func (f *fixture) useStore(storeURL string) {
	_, err := f.admin.AddStore(f.Context(), &varvev1.AddStoreRequest{Name: "other", Url: storeURL})
	require.NoError(f, err)
	f.setPolicy(&varvev1.Policy{OffloadStore: new("other")})
}

func TestPolicyMovesLedgersThroughTheTiersWithoutTraffic(t *testing.T) {
	t.Parallel()
	f := newFixture(t, varvetest.Config{})
	f.setPolicy(&varvev1.Policy{RollEntries: new(int64(1)), OffloadAfterBytes: new(int64(2500))})
	for range 4 {
		f.publish(strings.Repeat("x", 1000))
	}
	f.awaitTiers("BBbb")
	f.setPolicy(&varvev1.Policy{KeepLocalMillis: new(int64(1))})
	f.awaitTiers("ssbb")
	f.setPolicy(&varvev1.Policy{OffloadAfterAgeMillis: new(int64(1))})
	f.awaitTiers("ssss")
	require.Len(t, f.read(nil, nil), 4)
}

func TestIdleTopicIsOffloadedAfterARestart(t *testing.T) {
	t.Parallel()
	f := newFixture(t, varvetest.Config{})
	dir := t.TempDir()
	f.useStore((&url.URL{Scheme: "file", Path: dir}).String())
	f.publish("a")
	f.restart()
	// Asking the broker would load the partition, so only the folder is watched.
	f.await("the segment", func() bool {
		found := false
		_ = filepath.WalkDir(dir, func(path string, d os.DirEntry, err error) error {
			found = found || err == nil && !d.IsDir() && strings.Contains(path, topic)
			return nil
		})
		return found
	})
}

func TestStoreThatFailsLosesNothingAndKeepsNoLeftovers(t *testing.T) {
	t.Parallel()
	var mode atomic.Value
	mode.Store("well")
	hanging := make(chan struct{}, 1)
	s3 := s3test.Fake(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch m := mode.Load(); {
			case m == "hangs":
				next.ServeHTTP(httptest.NewRecorder(), r)
				select {
				case hanging <- struct{}{}:
				default:
				}
				<-r.Context().Done()
			case m == "stores and denies it" && r.Method == http.MethodPut:
				next.ServeHTTP(httptest.NewRecorder(), r)
				http.Error(w, "", http.StatusForbidden)
			default:
				next.ServeHTTP(w, r)
			}
		})
	})
	s3.Export()
	f := newFixture(t, varvetest.Config{})
	f.useStore(s3.URL)
	f.setPolicy(&varvev1.Policy{KeepLocalMillis: new(int64(0))})
	f.publish("a")
	require.NoError(t, f.tryOffload())

	mode.Store("hangs")
	f.publish("b")
	f.roll()
	<-hanging
	f.publish("c")
	f.restart()
	id := f.publish("d")[0]
	require.Equal(t, []string{"d"}, values(f.read(atID(id), nil)))
	require.Equal(t, "sbbb", f.tiers())

	mode.Store("stores and denies it")
	f.restart()
	f.requireCode(f.tryOffload(), codes.FailedPrecondition, "to store other")
	require.Contains(t, f.stats().GetOffloadError(), "to store other")
	require.Equal(t, "sbbb", f.tiers())

	mode.Store("well")
	f.await("the offload", func() bool { return f.tryOffload() == nil })
	require.Empty(t, f.stats().GetOffloadError())
	f.restart()
	require.Equal(t, []string{"a", "b", "c", "d"}, values(f.read(nil, nil)))

	var referenced []string
	for _, l := range f.ledgers() {
		referenced = append(referenced, l.GetObject())
	}
	store, err := objstore.OpenStore(t.Context(), s3.URL)
	require.NoError(t, err)
	defer store.Close()
	require.EventuallyWithT(t, func(c *assert.CollectT) { // leftovers go in the background, once a catalog does without them
		var stored []string
		for object, err := range store.List(t.Context(), "") {
			require.NoError(c, err)
			if _, _, isCatalog := archive.ParseCatalogName(object.Name); !isCatalog {
				stored = append(stored, object.Name)
			}
		}
		require.ElementsMatch(c, referenced, stored)
	}, time.Minute, 20*time.Millisecond)
}

func TestMissingSegmentIsReportedNotSkipped(t *testing.T) {
	t.Parallel()
	f := newFixture(t, varvetest.Config{})
	dir := t.TempDir()
	f.useStore((&url.URL{Scheme: "file", Path: dir}).String())
	f.setPolicy(&varvev1.Policy{RollEntries: new(int64(1))})
	for _, v := range []string{"a", "b", "c"} {
		f.publish(v)
	}
	f.moveToStore()
	object := f.ledgers()[1].GetObject()
	require.NoError(t, os.Remove(filepath.Join(dir, object)))
	messages, err := f.tryRead(&varvev1.ReadRequest{})
	f.requireCode(err, codes.DataLoss, object)
	require.Equal(t, []string{"a"}, values(messages))
}
