package store

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/disk/disktest"
)

const (
	simLedgers = 3   // written at a time
	simIDs     = 300 // in each, so that some cross a page of the index
	simSteps   = 60
)

var errBrokenPromise = errors.New("a promise is broken")

// promises is what a store has told its callers.
type promises struct {
	established bool
	synced      map[key]bool
	dropped     map[int64]bool
	lastLedger  int64
}

// outage is a disk as a power loss left it, and what had been promised by then.
type outage struct {
	when string
	disk *disktest.Disk
	promises
}

// simulation runs a random workload, and cuts the power before every sync and after every step.
// The seed fixes the workload, but not which unsynced blocks survive.
type simulation struct {
	t        *testing.T
	rng      *rand.Rand
	dropSync func(path string) bool
	disk     *disktest.Disk
	store    *Store
	ledgers  []int64
	checked  int

	mu      sync.Mutex // the store and Pebble sync from goroutines of their own
	now     promises
	tearing *rand.Rand
	outages []outage
}

func simulate(t *testing.T, seed uint64, dropSync func(path string) bool) (outages int, err error) {
	sim := &simulation{
		t: t, rng: rand.New(rand.NewPCG(seed, 0)), tearing: rand.New(rand.NewPCG(seed, 1)), dropSync: dropSync,
		now: promises{synced: map[key]bool{}, dropped: map[int64]bool{}},
	}
	sim.open(blankDisk(t))
	defer sim.close()
	for range simLedgers {
		sim.ledgers = append(sim.ledgers, sim.newLedger())
	}
	for step := range simSteps {
		sim.step()
		sim.cutPower(sim.disk, "after the step")
		sim.mu.Lock()
		outages := sim.outages
		sim.outages = nil
		sim.mu.Unlock()
		for _, o := range outages {
			if err := o.check(); err != nil {
				return sim.checked, fmt.Errorf("seed %d, step %d, power lost %s: %w", seed, step, o.when, err)
			}
			sim.checked++
		}
	}
	return sim.checked, nil
}

func (sim *simulation) promise(change func(*promises)) {
	sim.mu.Lock()
	defer sim.mu.Unlock()
	change(&sim.now)
}

func (sim *simulation) cutPower(d *disktest.Disk, when string) {
	sim.mu.Lock()
	defer sim.mu.Unlock()
	p := sim.now
	p.synced, p.dropped = maps.Clone(p.synced), maps.Clone(p.dropped)
	sim.outages = append(sim.outages, outage{when, d.Crash(nil), p}, outage{when + ", with torn writes", d.Crash(sim.tearing), p})
}

func (sim *simulation) open(d *disktest.Disk) {
	d.BeforeSync(func(path string) error {
		if sim.dropSync(path) {
			return disktest.ErrDropSync
		}
		sim.cutPower(d, "before a sync of "+path)
		return nil
	})
	s, err := Open(options(d, !sim.now.established))
	require.NoError(sim.t, err)
	sim.disk, sim.store = d, s
	sim.promise(func(p *promises) { p.established = true })
}

func (sim *simulation) close() { require.NoError(sim.t, sim.store.Close()) }

func (sim *simulation) newLedger() int64 {
	sim.promise(func(p *promises) { p.lastLedger++ })
	return sim.now.lastLedger
}

func (sim *simulation) step() {
	switch n := sim.rng.IntN(100); {
	case n < 70:
		sim.add()
	case n < 76:
		require.NoError(sim.t, sim.store.Checkpoint())
	case n < 84:
		sim.drop()
	case n < 92:
		require.NoError(sim.t, compactAll(sim.store))
	case n < 95:
		sim.close()
		sim.open(sim.disk)
	default:
		sim.crash()
	}
}

func (sim *simulation) add() {
	var keys []key
	for range 1 + sim.rng.IntN(3) {
		first := sim.rng.Int64N(simIDs - 8)
		keys = append(keys, keysOf(sim.ledgers[sim.rng.IntN(simLedgers)], first, first+sim.rng.Int64N(8))...)
	}
	if sim.rng.IntN(4) == 0 {
		keys = append(keys, key{keys[0].ledger, 50*sim.rng.Int64N(simIDs/50) + 49})
	}
	write(sim.t, sim.store, keys...)
	sim.promise(func(p *promises) {
		for _, k := range keys {
			p.synced[k] = true
		}
	})
}

func (sim *simulation) drop() {
	i := sim.rng.IntN(simLedgers)
	ledger := sim.ledgers[i]
	require.NoError(sim.t, sim.store.Checkpoint())
	sim.promise(func(p *promises) { maps.DeleteFunc(p.synced, func(k key, _ bool) bool { return k.ledger == ledger }) })
	require.NoError(sim.t, sim.store.Drop([]int64{ledger}))
	sim.promise(func(p *promises) { p.dropped[ledger] = true })
	sim.ledgers[i] = sim.newLedger()
}

// crash goes on from a power loss, so that recovery has its own power cut too.
func (sim *simulation) crash() {
	after := sim.disk.Crash(rand.New(rand.NewPCG(sim.rng.Uint64(), 0)))
	sim.disk.BeforeSync(nil)
	sim.close()
	sim.open(after)
}

func (o outage) check() (err error) {
	s, err := Open(options(o.disk, !o.established))
	if err != nil {
		return fmt.Errorf("%w: the store does not open: %w", errBrokenPromise, err)
	}
	defer func() { err = errors.Join(err, s.Close()) }()
	for ledger := int64(1); ledger <= o.lastLedger; ledger++ {
		all, err := verdicts(s, ledger, simIDs)
		if err != nil {
			return err
		}
		for id, v := range all {
			// A power loss is no damage, so nothing may be unknown.
			if acked := o.synced[key{ledger, int64(id)}]; v == unknown || acked && v != present || o.dropped[ledger] && v != absent {
				return fmt.Errorf("%w: entry %d of ledger %d is %s (acknowledged: %t, dropped: %t)", errBrokenPromise, id, ledger, v, acked, o.dropped[ledger])
			}
		}
	}
	return nil
}

func TestPowerLossAtEverySync(t *testing.T) {
	t.Parallel()
	eachSeed(t, func(t *testing.T, seed uint64) {
		outages, err := simulate(t, seed, func(string) bool { return false })
		require.NoError(t, err)
		require.Greater(t, outages, 4*simSteps)
		t.Logf("%d power losses", outages)
	})
}

func TestPowerLossCheckCatchesADroppedSync(t *testing.T) {
	t.Parallel()
	for name, dropped := range map[string]func(path string) bool{
		"journal":           func(path string) bool { return strings.HasSuffix(path, ".journal") },
		"journal folder":    func(path string) bool { return path == journalDir },
		"entry log":         func(path string) bool { return strings.HasPrefix(path, "/data/entries/") },
		"entry logs folder": func(path string) bool { return path == "/data/entries" },
		"index": func(path string) bool {
			return strings.HasPrefix(path, "/data/index/") && strings.HasSuffix(path, ".log")
		},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := simulate(t, 1, dropped)
			require.ErrorIs(t, err, errBrokenPromise)
		})
	}
}

func TestOneDroppedSyncIsCaught(t *testing.T) {
	t.Parallel()
	d := blankDisk(t)
	s := mustOpen(t, options(d, true))
	write(t, s, key{1, 0})
	d.BeforeSync(func(string) error { return disktest.ErrDropSync })
	write(t, s, key{1, 1})
	o := outage{disk: d.Crash(nil), promises: promises{established: true, lastLedger: 1, synced: map[key]bool{{1, 0}: true, {1, 1}: true}}}
	require.ErrorContains(t, o.check(), "entry 1 of ledger 1 is absent")
}
