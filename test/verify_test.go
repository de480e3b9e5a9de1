package test

import (
	"encoding/binary"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/test/internal/rig"
)

type damage struct {
	Topic, Store, Object, What string
	Partition, Ledger          int
	Repaired                   bool
}

type verification struct {
	Ledgers, Bytes int
	Damage         []damage
}

// verify runs "offload verify", whose exit code must say whether damage remains.
func verify(t *testing.T, cli rig.CLI, args ...string) verification {
	t.Helper()
	result := cli.Run(append([]string{"offload", "verify", "-o", "json"}, args...)...)
	results := rig.Decode[verification](t, result.Stdout)
	require.Len(t, results, 1, result.Stderr)
	code := 0
	for _, d := range results[0].Damage {
		require.NotEmpty(t, d.What)
		if !d.Repaired {
			code = 1
		}
	}
	require.Equal(t, code, result.Code, result.Stderr)
	return results[0]
}

// objects maps each object that is named to whether it was repaired.
func (v verification) objects() map[string]bool {
	named := map[string]bool{}
	for _, d := range v.Damage {
		named[d.Object] = d.Repaired
	}
	return named
}

// history is a topic whose ledgers are all in a standalone's own store.
type history struct {
	topic, dir string
	all        []message
	ledgers    []ledger
}

func newHistory(t *testing.T, server *rig.Server, topic string, ledgers int, keepLocal string) history {
	t.Helper()
	cli := rig.CLI{T: t, Server: server.Addr}
	cli.OK("topic", "create", topic)
	cli.OK("policy", "set", topic, "--roll-entries", "1")
	cli.OK("offload", "policy", "set", topic, "--keep-local", keepLocal)
	produceInSteps(t, cli, topic, ledgers, 5)
	h := history{topic: topic, dir: filepath.Join(server.Data, "store"), all: rig.JSON[message](cli, "read", topic)}
	require.Len(t, h.all, 5*ledgers)
	cli.OK("offload", "run", topic, "--wait")
	h.ledgers = ledgersOf(cli, topic)
	return h
}

func (h history) path(ledger int) string { return filepath.Join(h.dir, h.ledgers[ledger].Object) }

// before returns how many messages come before a ledger.
func (h history) before(ledger int) (n int) {
	for _, l := range h.ledgers[:ledger] {
		n += l.Messages
	}
	return n
}

func (h history) requireReadable(cli rig.CLI) {
	cli.T.Helper()
	require.Equal(cli.T, h.all, rig.JSON[message](cli, "read", h.topic))
}

// objectsIn returns the names of the objects in a folder store that end in suffix.
func objectsIn(t *testing.T, dir, suffix string) (names []string) {
	t.Helper()
	// What is deleted during the walk is not there.
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && strings.HasSuffix(name, suffix) {
			names = append(names, name)
		}
		return nil
	}))
	return names
}

func rewrite(t *testing.T, path string, change func([]byte) []byte) {
	t.Helper()
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, change(content), 0o600))
}

func flip(at func(object []byte) int) func([]byte) []byte {
	return func(b []byte) []byte {
		b[at(b)] ^= 0x10
		return b
	}
}

// harm is a way to damage a segment. The offsets are those of docs/formats.md.
type harm struct {
	name  string
	apply func(t *testing.T, path, neighbour string)
}

func rewriting(name string, change func([]byte) []byte) harm {
	return harm{name, func(t *testing.T, path, _ string) { rewrite(t, path, change) }}
}

const trailerSize = 28

var harms = []harm{
	rewriting("a byte of a block", flip(func([]byte) int { return 70 })),
	rewriting("a byte of the index", flip(func(b []byte) int {
		trailer := len(b) - trailerSize
		return trailer - int(binary.BigEndian.Uint32(b[trailer+4:])) - 3
	})),
	rewriting("the last byte", flip(func(b []byte) int { return len(b) - 1 })),
	rewriting("truncated", func(b []byte) []byte { return b[:len(b)/2] }),
	rewriting("emptied", func([]byte) []byte { return nil }),
	{"missing", func(t *testing.T, path, _ string) { require.NoError(t, os.Remove(path)) }},
	{"swapped", func(t *testing.T, path, neighbour string) {
		other, err := os.ReadFile(neighbour)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(path, other, 0o600))
	}},
}

// harmOddLedgers does harm i to ledger 2i+1, and returns the objects' names, each mapped to repaired.
func (h history) harmOddLedgers(t *testing.T) func(repaired bool) map[string]bool {
	for i, harm := range harms {
		harm.apply(t, h.path(2*i+1), h.path(2*i))
	}
	return func(repaired bool) map[string]bool {
		objects := map[string]bool{}
		for i := range harms {
			objects[h.ledgers[2*i+1].Object] = repaired
		}
		return objects
	}
}

func TestVerifyNamesDamageAndRepairsItFromBookies(t *testing.T) {
	t.Parallel()
	server := rig.Standalone(t)
	cli := server.CLI()
	require.Contains(t, cli.OK("offload", "verify", "--default"), "nothing to check")
	requireFailure(t, cli.Run("offload", "verify", "absent"), 1, "absent")
	h, sound := newHistory(t, server, "t", 2*len(harms)+1, "4h"), newHistory(t, server, "sound", 2, "4h")
	require.Equal(t, verification{len(h.ledgers), rig.Object[[]offloadStatus](cli, "offload", "status", "t")[0].Bytes, []damage{}}, verify(t, cli, "t"))
	h.requireCat(cli, h.dir)

	harmed := h.harmOddLedgers(t)
	found := verify(t, cli, "public/default")
	require.Equal(t, harmed(false), found.objects(), "caches hide nothing")
	require.Equal(t, len(h.ledgers)+len(sound.ledgers), found.Ledgers)
	first := found.Damage[0]
	require.Equal(t, damage{Topic: "public/default/t", Store: "default", Object: h.ledgers[1].Object, Ledger: h.ledgers[1].Ledger, What: first.What}, first)
	text := cli.Run("offload", "verify", "t")
	requireFailure(t, text, 1, "--repair")
	require.Contains(t, text.Stdout, first.Object)
	require.Contains(t, cli.OK("offload", "verify", "sound"), "no damage")

	server.Crash()
	h.requireReadable(cli)
	require.Equal(t, h.all, rig.JSON[message](cli, "consume", "t", "--subscription", "s", "--count", strconv.Itoa(len(h.all))))
	require.Equal(t, harmed(true), verify(t, cli, "--default", "--repair").objects())
	require.Empty(t, verify(t, cli, "t").Damage)

	moveToStore(cli, "t", "default")
	server.Crash()
	h.requireReadable(cli)
	h.requireCat(cli, h.dir)
	rig.Await(t, "the damaged objects to go", func() bool { return len(objectsIn(t, h.dir, ".seg")) == found.Ledgers })
}

// requireStop checks that a command printed only true messages, none past the damage, and named the object.
func requireStop(t *testing.T, result rig.Result, upToDamage []message, object string) {
	t.Helper()
	requireFailure(t, result, 1, object)
	got := rig.Decode[message](t, result.Stdout)
	require.LessOrEqual(t, len(got), len(upToDamage))
	require.Equal(t, upToDamage[:len(got)], append([]message{}, got...))
}

func TestDamageWithNoOtherCopyIsNamedAndNeverSkipped(t *testing.T) {
	t.Parallel()
	server := rig.Standalone(t)
	cli := server.CLI()
	h := newHistory(t, server, "t", 2*len(harms)+1, "0s")
	backup := t.TempDir()
	require.NoError(t, os.CopyFS(backup, os.DirFS(filepath.Dir(h.path(0)))))
	harmed := h.harmOddLedgers(t)
	server.Crash()

	found := verify(t, cli, "t", "--repair")
	require.Equal(t, harmed(false), found.objects())
	for _, d := range found.Damage {
		require.Contains(t, d.What, "bookies", "it says why not")
	}
	var commands [][]*rig.Process
	for i := range harms {
		from := []string{"--from", h.all[h.before(2*i)].ID, "--timeout", "10s", "-o", "json"}
		commands = append(commands, []*rig.Process{
			cli.Start(append([]string{"read", "t"}, from...)...),
			cli.Start(append([]string{"consume", "t", "--subscription", "s" + strconv.Itoa(i), "--no-ack"}, from...)...),
			cli.Start(append([]string{"offload", "cat", "file://" + h.dir, "t"}, from...)...),
		})
	}
	for i, harm := range harms {
		t.Log(harm.name)
		for _, p := range commands[i] {
			requireStop(t, p.Wait(), h.all[h.before(2*i):h.before(2*i+1)], h.ledgers[2*i+1].Object)
		}
	}
	last := h.all[h.before(2*len(harms)):]
	require.Equal(t, last, rig.JSON[message](cli, "read", "t", "--from", last[0].ID), "what lies past the damage is unharmed")

	for object := range harmed(false) {
		content, err := os.ReadFile(filepath.Join(backup, filepath.Base(object)))
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(h.dir, object), content, 0o600))
	}
	require.Empty(t, verify(t, cli, "t").Damage, "objects that are put back are sound")
	h.requireReadable(cli)
	require.Equal(t, h.all, rig.JSON[message](cli, "consume", "t", "--subscription", "s0", "--count", strconv.Itoa(len(h.all))))
}

// foldedLedgers is enough for an owner to fold some of them into a manifest.
const foldedLedgers = 40

// awaitManifest waits until the store has only one manifest, and returns its name.
func awaitManifest(t *testing.T, dir string) (name string) {
	t.Helper()
	rig.Await(t, "one manifest", func() bool {
		found := objectsIn(t, dir, ".man")
		name = strings.Join(found, "")
		return len(found) == 1
	})
	return name
}

func TestADamagedManifestIsRebuiltFromItsSegments(t *testing.T) {
	t.Parallel()
	server := rig.Standalone(t)
	cli := server.CLI()
	h := newHistory(t, server, "t", foldedLedgers, "0s")
	harmManifest := func(harm func(path string)) string {
		awaitManifest(t, h.dir)
		cli.OK("offload", "run", "t", "--wait") // comes after the manifest's commit
		manifest := awaitManifest(t, h.dir)
		harm(filepath.Join(h.dir, manifest))
		return manifest
	}
	for _, harm := range []func(string){
		func(path string) { rewrite(t, path, flip(func(b []byte) int { return len(b) / 2 })) },
		func(path string) { require.NoError(t, os.Remove(path)) },
	} {
		manifest := harmManifest(harm)
		require.Equal(t, map[string]bool{manifest: false}, verify(t, cli, "t").objects(), "caches hide nothing")
		server.Crash()
		requireStop(t, cli.Run("read", "t", "--timeout", "10s", "-o", "json"), []message{}, manifest)

		require.Equal(t, map[string]bool{manifest: true}, verify(t, cli, "t", "--repair").objects())
		after := verify(t, cli, "t")
		require.Empty(t, after.Damage)
		require.Len(t, h.ledgers, after.Ledgers)
		h.requireReadable(cli)
		require.Equal(t, h.ledgers, ledgersOf(cli, "t"))
	}

	harms[0].apply(t, h.path(3), "")
	require.Equal(t, map[string]bool{h.ledgers[3].Object: false}, verify(t, cli, "t").objects(), "folded ledgers are checked too")
	require.NoError(t, os.Remove(h.path(3)))
	manifest := harmManifest(func(path string) { rewrite(t, path, func(b []byte) []byte { return b[:len(b)/2] }) })
	found := verify(t, cli, "t", "--repair")
	require.Equal(t, map[string]bool{manifest: false}, found.objects(), "no manifest is made with a hole in it")
	require.Contains(t, found.Damage[0].What, fmt.Sprint("no segment of ledger ", h.ledgers[3].Ledger))
}

func TestOneRepairMendsSeveralManifestsOfAPartition(t *testing.T) {
	t.Parallel()
	server := rig.Standalone(t)
	cli, second := server.CLI(), t.TempDir()
	h := newHistory(t, server, "t", foldedLedgers, "0s")
	cli.OK("store", "add", "second", "file://"+second)
	awaitManifest(t, h.dir)
	cli.OK("offload", "policy", "set", "t", "--store", "second")
	produceInSteps(t, cli, "t", foldedLedgers, 1)
	awaitManifest(t, second)
	cli.OK("offload", "run", "t", "--wait")
	h.all = rig.JSON[message](cli, "read", "t")

	want := map[string]bool{}
	for _, dir := range []string{h.dir, second} {
		// The last few ledgers in the first store are folded once others follow them.
		manifest := awaitManifest(t, dir)
		want[manifest] = true
		require.NoError(t, os.Remove(filepath.Join(dir, manifest)))
	}
	found := verify(t, cli, "t", "--repair")
	require.Equal(t, want, found.objects(), "%+v", found.Damage)
	server.Crash()
	h.requireReadable(cli)
}

func TestVerifyAndMigrateReachEveryOwner(t *testing.T) {
	t.Parallel()
	cluster := rig.NewCluster(t, 1, 1, 2)
	cli, dir, next := cluster.Brokers[0].CLI(), t.TempDir(), t.TempDir()
	cli.OK("store", "add", "old", "file://"+dir)
	cli.OK("store", "add", "new", "file://"+next)
	cli.OK("policy", "set", "--default", "--quorum", "1/1/1")
	cli.OK("topic", "create", "t", "--partitions", "2")
	noise := make([]byte, 4<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	for _, key := range []string{"a", "b", "c", "d"} {
		cli.Feed(string(noise)).OK("produce", "t", "--format", "raw", "--key", key)
		cli.OK("topic", "roll", "t")
	}
	owners := func() []string {
		p := statsOf(cli, "t").Partitions
		return []string{p[0].Owner, p[1].Owner}
	}
	rig.Await(t, "a partition for each broker", func() bool {
		if o := owners(); o[0] != o[1] {
			return true
		}
		cli.OK("topic", "unload", "t", "--partition", "1")
		return false
	})
	cli.OK("offload", "run", "t", "--wait")
	h := history{topic: "t", dir: dir, ledgers: ledgersOf(cli, "t")}
	first, last := h.ledgers[0], h.ledgers[3]
	require.NotEqual(t, first.Partition, last.Partition)
	want := cli.OK("read", "t", "--partition", "0", "-o", "json") + cli.OK("read", "t", "--partition", "1", "-o", "json")

	// Two sound segments of one size change places, so only their footers can tell.
	other, err := os.ReadFile(h.path(3))
	require.NoError(t, err)
	rewrite(t, h.path(0), func(own []byte) []byte {
		require.Len(t, own, len(other))
		require.NoError(t, os.WriteFile(h.path(3), own, 0o600))
		return other
	})
	require.Equal(t, map[string]bool{last.Object: false}, verify(t, cli, "t", "--partition", "1").objects())
	found := verify(t, cli, "--default", "--repair")
	require.Equal(t, map[string]bool{first.Object: true, last.Object: true}, found.objects())
	require.Equal(t, 4, found.Ledgers)

	require.Equal(t, migration{Ledgers: 4, StillOffloading: 1}, rig.Object[migration](cli, "offload", "migrate", "--default", "--from", "old", "--to", "new", "--wait"))
	requireOnlyIn(t, cli, "t", "new", func() []string { return objectsIn(t, next, ".seg") })
	require.Len(t, lines(cli.OK("store", "check", "new")), 1+len(cluster.Brokers))
	cluster.Kill()
	require.Equal(t, want, cli.OK("offload", "cat", "file://"+next, "t", "-o", "json"))
}
