package test

import (
	"net/http"
	"net/http/httptest"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/s3test"
	"github.com/varve/varve/test/internal/rig"
)

type migration struct {
	Ledgers         int
	Left            int `json:"ledgers_left"`
	StillOffloading int `json:"topics_still_offloading"`
}

// turnstile lets a number of segments into a bucket, and loses the replies to those that follow.
type turnstile struct{ admits, held atomic.Int64 }

func (s *turnstile) wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodPut || path.Ext(r.URL.Path) != ".seg" || s.admits.Add(-1) >= 0 {
			next.ServeHTTP(w, r)
			return
		}
		next.ServeHTTP(httptest.NewRecorder(), r)
		s.held.Add(1)
		<-r.Context().Done()
	})
}

// historyIn returns the segments and manifests in a bucket, by their names in its store.
func historyIn(t *testing.T, bucket s3test.Server) (names []string) {
	t.Helper()
	listing, err := bucket.Client().ListObjectsV2(t.Context(), &s3.ListObjectsV2Input{Bucket: &bucket.Bucket})
	require.NoError(t, err)
	for _, object := range listing.Contents {
		if ext := path.Ext(*object.Key); ext == ".seg" || ext == ".man" {
			names = append(names, strings.TrimPrefix(*object.Key, "store/"))
		}
	}
	return names
}

// requireOnlyIn checks that a topic is all in one store, which comes to hold no other segment.
func requireOnlyIn(t *testing.T, cli rig.CLI, topic, store string, list func() []string) {
	t.Helper()
	var want []string
	for _, l := range ledgersOf(cli, topic) {
		require.Equal(t, &store, l.Store)
		want = append(want, l.Object)
	}
	segments := func() []string {
		return slices.DeleteFunc(list(), func(name string) bool { return path.Ext(name) != ".seg" })
	}
	rig.Await(t, "spare segments to go", func() bool { return len(segments()) <= len(want) })
	require.ElementsMatch(t, want, segments())
	require.Empty(t, verify(t, cli, topic).Damage)
}

// removeStore removes a store, which must leave nothing in it.
func removeStore(t *testing.T, cli rig.CLI, store string, list func() []string) {
	t.Helper()
	require.Equal(t, "Would remove store "+store+".\n", cli.OK("store", "remove", store, "--dry-run"))
	cli.OK("store", "remove", store)
	require.Empty(t, list())
	require.NotContains(t, cli.OK("store", "list", "-o", "json"), `"name":"`+store+`"`)
}

func TestMigrationToS3AndBackSurvivesACrash(t *testing.T) {
	t.Parallel()
	var gate turnstile
	gate.admits.Store(foldedLedgers / 4)
	bucket := s3test.Fake(t, gate.wrap)
	server := rig.NewStandalone(t)
	server.Command.Env = bucket.Env
	server.Start()
	cli := server.CLI()
	h := newHistory(t, server, "t", foldedLedgers, "0s")
	awaitManifest(t, h.dir)
	cli.OK("offload", "policy", "set", "t", "--keep-local", "4h") // so that some ledgers are on bookies too
	produceInSteps(t, cli, "t", 3, 5)
	cli.OK("offload", "run", "t", "--wait")
	h.all, h.ledgers = rig.JSON[message](cli, "read", "t"), ledgersOf(cli, "t")
	inBucket := func() []string { return historyIn(t, bucket) }

	cli.OK("store", "add", "cold", bucket.URL)
	cli.OK("offload", "policy", "set", "--default", "--store", "cold")
	requireFailure(t, cli.Run("store", "remove", "default"), 1, "migrate")
	requireFailure(t, cli.Run("store", "remove", "default", "--dry-run"), 1, "migrate")
	requireFailure(t, cli.Run("store", "remove", "cold"), 1, "policy")
	server.Crash() // empties the caches
	waiter := cli.Start("offload", "migrate", "public/default", "--from", "default", "--to", "cold", "--wait")
	rig.Await(t, "the middle of the migration", func() bool { return gate.held.Load() > 0 })
	h.requireReadable(cli)
	require.Contains(t, cli.OK("offload", "status"), "migrating")
	requireFailure(t, cli.Run("store", "remove", "default"), 1, "default")
	waiter.Signal(syscall.SIGINT)
	requireFailure(t, waiter.Wait(), 1, "goes on")

	server.Kill()
	gate.admits.Store(1 << 30)
	server.Start()
	rig.Await(t, "the migration to end by itself", func() bool {
		h.requireReadable(cli)
		return !strings.Contains(cli.OK("offload", "status"), "migrating")
	})
	requireOnlyIn(t, cli, "t", "cold", inBucket)
	require.Contains(t, cli.OK("offload", "migrate", "t", "--from", "default", "--to", "cold"), "Nothing is left")
	removeStore(t, cli, "default", func() []string { return objectsIn(t, h.dir, "") })
	server.Crash()
	h.requireReadable(cli)

	home := filepath.Join(t.TempDir(), "home")
	cli.OK("store", "add", "home", "file://"+home)
	back := cli.Start("offload", "migrate", "t", "--from", "cold", "--to", "home", "--wait", "-o", "json")
	rig.Await(t, "the way back", func() bool {
		h.requireReadable(cli)
		return back.Exited()
	})
	result := back.Wait()
	requireFailure(t, result, 0, "still sends new ledgers to cold", "--store home")
	require.Equal(t, []migration{{Ledgers: len(h.ledgers), StillOffloading: 1}}, rig.Decode[migration](t, result.Stdout))
	requireOnlyIn(t, cli, "t", "home", func() []string { return objectsIn(t, home, ".seg") })
	requireFailure(t, cli.Run("store", "remove", "cold"), 1, "policy")
	cli.OK("offload", "policy", "set", "--default", "--store", "home")
	removeStore(t, cli, "cold", inBucket)
	server.Crash()
	h.requireReadable(cli)
	server.Stop()
	h.requireCat(cli, home)
}

func TestMigrationCopiesNoDamageAndLosesNothing(t *testing.T) {
	t.Parallel()
	server := rig.Standalone(t)
	cli := server.CLI()
	h, other := newHistory(t, server, "t", 3, "0s"), newHistory(t, server, "other", 1, "0s")
	dir := t.TempDir()
	cli.OK("store", "add", "new", "file://"+dir)
	requireFailure(t, cli.Run("offload", "migrate", "t", "--from", "default", "--to", "typo"), 1, "typo")
	requireFailure(t, cli.Run("offload", "migrate", "t", "--from", "typo", "--to", "new"), 1, "typo")
	requireFailure(t, cli.Run("offload", "migrate", "absent", "--from", "default", "--to", "new"), 1, "absent")

	harms[0].apply(t, h.path(1), "")
	server.Crash()
	migrate := []string{"offload", "migrate", "t", "--from", "default", "--to", "new", "--wait"}
	requireFailure(t, cli.Run(migrate...), 1, h.ledgers[1].Object)
	require.Contains(t, cli.OK("offload", "status", "t"), h.ledgers[1].Object)
	require.Equal(t, h.ledgers[1], ledgersOf(cli, "t")[1])

	harms[0].apply(t, h.path(1), "") // flips the bit back
	cli.OK(migrate...)
	requireOnlyIn(t, cli, "t", "new", func() []string { return objectsIn(t, dir, ".seg") })
	require.Equal(t, other.ledgers, ledgersOf(cli, "other"), "what is outside the scope stays")
	server.Crash()
	h.requireReadable(cli)
	other.requireReadable(cli)
}
