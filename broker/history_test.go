package broker_test

import (
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/varve/varve/internal/s3test"
	varvev1 "github.com/varve/varve/proto/varve/v1"
	"github.com/varve/varve/varvetest"
)

func (f *fixture) migrateTo(name, url string) error {
	_, err := f.admin.AddStore(f.Context(), &varvev1.AddStoreRequest{Name: name, Url: url})
	require.NoError(f, err)
	_, err = drain(f.admin.MigrateOffload(f.Context(), &varvev1.MigrateOffloadRequest{Scope: topicScope(), From: "default", To: name, Wait: true}))
	return err
}

func (f *fixture) objects(suffix string) []string {
	files, err := filepath.Glob(filepath.Join(f.storeFolder(), "*/segments/*/*/*/*/*/*"+suffix))
	require.NoError(f, err)
	return files
}

func TestMigratedObjectsStayUntilTheNewStoresCatalogShowsTheMove(t *testing.T) {
	t.Parallel()
	var refuse atomic.Bool
	refuse.Store(true)
	s3 := s3test.Fake(t, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if refuse.Load() && r.Method == http.MethodPut && strings.Contains(r.URL.Path, "/catalog/") {
				http.Error(w, "", http.StatusForbidden)
				return
			}
			next.ServeHTTP(w, r)
		})
	})
	s3.Export()
	f := newFixture(t, varvetest.Config{})
	f.publish("a")
	f.moveToStore()
	err := f.migrateTo("new", s3.URL)
	f.requireCode(err, codes.FailedPrecondition, "the catalog of store new cannot be written: `varve store list`")
	require.NotContains(t, err.Error()+f.stats().GetOffloadError(), "/catalog/", "the cause is the whole cluster's, and not for a topic's viewers")
	listed, err := f.admin.ListStores(t.Context(), &varvev1.ListStoresRequest{})
	require.NoError(t, err)
	require.Contains(t, listed.GetStores()[1].GetCatalogError(), "/catalog/")
	require.Equal(t, "new", f.ledgers()[0].GetStore())
	require.Len(t, f.objects(".seg"), 1)
	refuse.Store(false)
	f.await("the old object to go", func() bool { return len(f.objects(".seg")) == 0 })
}

func TestDamagedSegmentIsReplacedBeforeItsBookieCopyGoesAndStopsNoMigration(t *testing.T) {
	t.Parallel()
	f := newFixture(t, varvetest.Config{})
	f.setPolicy(&varvev1.Policy{RollEntries: new(int64(1))})
	for _, value := range []string{"a", "b", "c"} {
		f.publish(value)
	}
	require.NoError(t, f.tryOffload())
	require.NoError(t, os.Remove(f.objects(".seg")[0]))
	found, err := drain(f.admin.VerifyOffload(t.Context(), &varvev1.VerifyOffloadRequest{Scope: topicScope()}))
	require.NoError(t, err)
	require.True(t, slices.ContainsFunc(found, func(r *varvev1.VerifyOffloadResponse) bool { return len(r.GetDamage()) == 1 }))
	f.restart()
	f.moveToStore()
	require.Equal(t, []string{"a", "b", "c"}, values(f.read(nil, nil)))

	require.NoError(t, os.Remove(f.objects(".seg")[0]))
	f.restart()
	f.requireCode(f.migrateTo("new", "file://"+t.TempDir()), codes.FailedPrecondition, "no such object")
	var stores []string
	for _, l := range f.ledgers() {
		stores = append(stores, l.GetStore())
	}
	require.Equal(t, []string{"default", "new", "new"}, stores)
}

func TestLostManifestDoesNotStopFolding(t *testing.T) {
	t.Parallel()
	f := newFixture(t, varvetest.Config{})
	f.setPolicy(&varvev1.Policy{RollEntries: new(int64(1))})
	for range 2 {
		for range 32 {
			f.publish("a")
		}
		f.moveToStore()
		f.await("a manifest", func() bool { return len(f.objects(".man")) > 0 })
		f.restart()
		for _, manifest := range f.objects(".man") {
			require.NoError(t, os.RemoveAll(manifest))
		}
	}
}

func TestSlowlyPacedUploadHoldsUpNoOtherTopic(t *testing.T) {
	t.Parallel()
	f := newFixture(t, varvetest.Config{})
	f.setPolicy(&varvev1.Policy{OffloadBytesPerSecond: new(int64(1))})
	f.publish(strings.Repeat("x", 100_000))
	f.roll()
	f.await("the upload to begin", func() bool { return len(f.objects("/*")) > 0 })
	_, err := f.log.Publish(t.Context(), &varvev1.PublishRequest{Topic: "second", Messages: plain("a")})
	require.NoError(t, err)
	_, err = drain(f.admin.RunOffload(t.Context(), &varvev1.RunOffloadRequest{Topic: "second", Wait: true}))
	require.NoError(t, err)
	require.Zero(t, f.stats().GetOffloadedBytes())
}
