package manual

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/s3test"
	"github.com/varve/varve/test/internal/rig"
)

// machines begins the address of each machine in the manual. They get loopback addresses, which takes Linux, and keep their ports.
const machines = "10.0.0."

var (
	localAddr = regexp.MustCompile(`(?:127\.0\.0\.1|localhost):(\d+)`)
	bucketURL = regexp.MustCompile(`'s3://my-bucket/[^']*'`)
	// Whatever names a host: a URL, a host with a port, or an IP address.
	anyHost = regexp.MustCompile(`\b(?:https?|s3|gs|hdfs|pulsar)://[^\s'"]*|\b[\w.-]+:\d{2,5}\b|\b\d+\.\d+\.\d+\.[\d$]+`)
	ourHost = regexp.MustCompile(`^(https?://)?127\.\d+\.\d+\.[\d$]`)

	// The listeners that a role opens unless it is told otherwise.
	broker   = map[string]string{"--listen": "6660", "--pulsar-listen": "6650", "--http-listen": "8080"}
	defaults = map[string]map[string]string{
		"standalone": broker, "broker": broker,
		"bookie": {"--bookie-listen": "3181"},
		"meta":   {"--meta-listen": "2379", "--meta-peer-listen": "2380"},
	}
)

// terminal is where a reader of one page types its commands.
type terminal struct {
	t        *testing.T
	dir      string
	env      []string
	bucket   s3test.Server
	network  string            // stands for machines
	addrs    map[string]string // by the port that each stands for
	servers  []*rig.Process
	starting []*rig.Process
}

func newTerminal(t *testing.T, bucket s3test.Server) *terminal {
	term := &terminal{t: t, dir: t.TempDir(), bucket: bucket, addrs: map[string]string{},
		network: fmt.Sprintf("127.%d.%d.", 1+rand.N(254), rand.N(256))}
	bin := t.TempDir()
	require.NoError(t, os.Symlink(rig.Binary(), filepath.Join(bin, "varve")))
	for _, name := range []string{"README.md", "examples", "proto"} {
		path, err := filepath.Abs(filepath.Join(root, name))
		require.NoError(t, err)
		require.NoError(t, os.Symlink(path, filepath.Join(term.dir, name)))
	}
	term.env = slices.Concat(bucket.Env, []string{
		"PATH=" + bin + ":" + os.Getenv("PATH"), "PYTHONPATH=" + os.Getenv("PULSAR_PYTHONPATH"),
		"EXPORTED=" + filepath.Join(bin, "exported"), "VARVE_SERVER=" + term.addr("6660"), "no_proxy=*", "NO_PROXY=*",
	})
	require.NoError(t, os.WriteFile(filepath.Join(bin, "exported"), nil, 0o600))
	return term
}

func (term *terminal) addr(port string) string {
	if term.addrs[port] == "" {
		term.addrs[port] = rig.FreeAddr(term.t)
	}
	return term.addrs[port]
}

// localise puts our own addresses and bucket in place of the manual's, and refuses a command that names any other.
func (term *terminal) localise(text string) (string, error) {
	text = localAddr.ReplaceAllStringFunc(text, func(addr string) string { return term.addr(localAddr.FindStringSubmatch(addr)[1]) })
	text = strings.ReplaceAll(text, machines, term.network)
	for _, host := range anyHost.FindAllString(bucketURL.ReplaceAllString(text, ""), -1) {
		if !ourHost.MatchString(host) {
			return "", fmt.Errorf("nothing stands in for %s: use the manual's usual names, or excuse the block", host)
		}
	}
	return bucketURL.ReplaceAllLiteralString(text, "'"+term.bucket.URL+"'"), nil
}

// start runs text in a shell of its own, which has what the earlier ones exported.
func (term *terminal) start(text string) *rig.Process {
	const frame = `set -e -o pipefail
python3() { command "${PULSAR_PYTHON:-python3}" "$@"; }
curl() { command curl --fail "$@"; }
. "$EXPORTED"
cd "$0"
%s
export -p >"$EXPORTED"`
	return rig.Start(term.t, rig.Command{Program: "bash", Args: []string{"-c", fmt.Sprintf(frame, text), term.dir}, Env: term.env})
}

// withDefaults spells out the addresses that a server's command leaves to their defaults, so that they are replaced too.
func withDefaults(s statement) string {
	text, words := strings.TrimSuffix(s.text, "&"), s.commands[0]
	if strings.Contains(text, "--bind "+machines) {
		return text
	}
	roles := words[1:]
	if i := slices.IndexFunc(roles, func(word string) bool { return word[0] == '-' }); i >= 0 {
		roles = roles[:i]
	}
	add := func(flag, port string) {
		if !slices.Contains(words, flag) {
			text += " " + flag + " 127.0.0.1:" + port
		}
	}
	for _, role := range roles {
		for flag, port := range defaults[role] {
			add(flag, port)
		}
	}
	if roles[0] == "serve" && !slices.Contains(roles, "meta") {
		add("--meta", "2379")
	}
	return text
}

// enter does as a reader would: servers stay running, and the next command waits until they say that they are ready.
func (term *terminal) enter(s statement) error {
	text := s.text
	if s.startsServer() {
		text = "exec " + withDefaults(s)
	}
	text, err := term.localise(text)
	if err != nil {
		return err
	}
	if s.startsServer() {
		server := term.start(text)
		term.servers, term.starting = append(term.servers, server), append(term.starting, server)
		return nil
	}
	term.awaitServers()
	if text == "kill $! && wait $!" {
		last := len(term.servers) - 1
		term.servers[last].Stop()
		term.servers = term.servers[:last]
		return nil
	}
	if result := term.start(text).Wait(); result.Code != 0 {
		return fmt.Errorf("exit code %d: %s", result.Code, result.Stderr)
	} else if !strings.Contains(result.Stdout, s.prints) {
		return fmt.Errorf("it does not print %s, but:\n%s", s.prints, result.Stdout)
	}
	return nil
}

func (term *terminal) awaitServers() {
	for _, server := range term.starting {
		server.AwaitLines(1)
	}
	term.starting = nil
}

// runPages runs the pages that need the integration tag, or those that do not, and requires some pages to be among them.
func runPages(t *testing.T, integration bool, newBucket func(testing.TB) s3test.Server, wanted ...string) {
	var run []string
	var running sync.WaitGroup // pages mostly wait, so they take no turns as with t.Parallel
	for _, p := range pages(t) {
		sc := p.script(t)
		if len(sc) == 0 || sc.needsIntegration() != integration {
			continue
		}
		run = append(run, p.name)
		if !slices.ContainsFunc(sc, statement.startsServer) {
			sc = slices.Insert(sc, 0, newStatement("varve standalone"))
		}
		test := func(t *testing.T) {
			var bucket s3test.Server
			if slices.ContainsFunc(sc, func(s statement) bool { return bucketURL.MatchString(s.text) }) {
				bucket = newBucket(t)
			}
			term := newTerminal(t, bucket)
			for _, s := range sc {
				require.NoError(t, term.enter(s), s.text)
			}
			term.awaitServers()
		}
		running.Go(func() { t.Run(filepath.Base(p.name), test) })
	}
	running.Wait()
	require.Subset(t, run, wanted)
}

func TestExamplesRun(t *testing.T) {
	t.Parallel()
	runPages(t, false, func(t testing.TB) s3test.Server { return s3test.Fake(t) },
		"README.md", "docs/cli.md", "docs/subscriptions.md", "docs/offload.md", "docs/tenants.md", "docs/security.md", "docs/replication.md")
}

func TestABadExampleFails(t *testing.T) {
	t.Parallel()
	term := newTerminal(t, s3test.Server{})
	require.NoError(t, term.enter(newStatement("export WORD=here")))
	require.NoError(t, term.enter(newStatement("echo $WORD # prints here")))
	require.ErrorContains(t, term.enter(newStatement("echo $WORD # prints there")), "does not print")
	require.ErrorContains(t, term.enter(newStatement("varve gone | cat")), "exit code 2")
	for _, host := range []string{"west:6660", "192.0.2.1", "https://example.com", "s3://other/varve", "gs://my-bucket"} {
		require.ErrorContains(t, term.enter(newStatement("echo "+host)), "nothing stands in", host)
	}
}
