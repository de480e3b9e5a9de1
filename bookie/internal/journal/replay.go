package journal

import (
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/varve/varve/bookie/internal/offheap"
	"github.com/varve/varve/internal/disk"
	"github.com/varve/varve/internal/entry"
)

const (
	suffix = ".journal"
	// After damage, generations jump so far that no lost file can come back and pass for a current one.
	damageGap = 1 << 20
	readStep  = 64 << 10
)

// Options describe a journal.
type Options struct {
	FS     disk.FS
	Dir    string
	Bookie string
	// GenerationSize is how many bytes of records the caller usually appends before it rolls.
	GenerationSize int
	// Failed is told of the first write or sync that fails.
	Failed func(error)
	// Committed, if it is set, is told how long each group took to write and sync.
	Committed func(time.Duration)
}

func (o Options) owner() uint32 { return crc32.Checksum([]byte(o.Bookie), castagnoli) }

// Open looks at the journal's files, and changes nothing. Call Replay and Start next.
func Open(opts Options) (*Journal, error) {
	names, err := opts.FS.List(opts.Dir)
	if err != nil {
		return nil, err
	}
	j := &Journal{opts: opts}
	j.turn.L = &j.mu
	for _, name := range names {
		if !strings.HasSuffix(name, suffix) {
			continue
		}
		s, err := inspect(opts, filepath.Join(opts.Dir, name))
		if err != nil {
			return nil, fmt.Errorf("cannot use %s: %w", filepath.Join(opts.Dir, name), err)
		}
		j.slots = append(j.slots, s)
		j.last = max(j.last, s.header.generation)
	}
	slices.SortFunc(j.slots, func(a, b *slot) int { return cmp.Compare(a.header.generation, b.header.generation) })
	j.sealer = time.AfterFunc(time.Hour, j.seal)
	j.sealer.Stop()
	return j, nil
}

func inspect(opts Options, path string) (*slot, error) {
	info, err := opts.FS.Stat(path)
	if err != nil {
		return nil, err
	}
	s := &slot{path: path, retired: true}
	s.size.Store(info.Size())
	b, err := disk.ReadFile(opts.FS, path, HeaderSize)
	if err == nil {
		s.header, err = decodeFileHeader(b)
	}
	switch {
	case errors.Is(err, errBadHeader) || errors.Is(err, syscall.EIO):
		return s, nil
	case err == nil && s.header.owner != opts.owner():
		return nil, errors.New("it belongs to another bookie: give --journal this bookie's own journal folder")
	}
	return s, err
}

// Replay passes on the entries of each generation from the given one, valid only during the call.
// It returns a description of each place where synced entries may have been lost. From generation 0
// it replays whatever is there, and its findings mean nothing.
func (j *Journal) Replay(from Generation, apply func([]entry.Entry) error) (damage []string, err error) {
	j.needed = from
	expected := from // the generation known to exist next, or 0
	for _, s := range j.slots {
		if j.isPast(s) {
			continue
		}
		g := s.header.generation
		if expected != 0 && g != expected {
			damage = append(damage, fmt.Sprintf("generation %d is missing", expected))
		}
		c, err := j.replayFile(s, apply)
		switch {
		case err != nil:
			return nil, err
		case c.lostAt != 0:
			damage = append(damage, fmt.Sprintf("%s is damaged at offset %d", s.path, c.lostAt))
		case c.cut && g == expected:
			damage = append(damage, s.path+" is cut short")
		case len(c.entries) > 0 && expected == 0:
			damage = append(damage, fmt.Sprintf("the generation before %d has lost its end", g))
		}
		if expected = 0; c.ended {
			expected = g + 1
		}
	}
	if expected != 0 {
		damage = append(damage, fmt.Sprintf("generation %d is missing", expected))
	}
	if j.last = max(j.last, from); len(damage) > 0 {
		j.last += damageGap
	}
	return damage, nil
}

func (j *Journal) replayFile(s *slot, apply func([]entry.Entry) error) (c contents, err error) {
	file, err := j.opts.FS.Open(s.path)
	if err != nil {
		return c, err
	}
	defer file.Close()
	err = s.header.read(file, s.size.Load(), func(found contents) error {
		if c = found; len(c.entries) == 0 {
			return nil
		}
		return apply(c.entries)
	})
	return c, err
}

// read parses a file, and passes on its contents, whose entries are valid only during the call.
func (h fileHeader) read(file io.ReaderAt, size int64, use func(contents) error) error {
	b, err := offheap.Alloc(int(size))
	if err != nil {
		return err
	}
	defer offheap.Free(b)
	unreadable := 0
	for at := 0; at < len(b); at += readStep {
		_, err := file.ReadAt(b[at:min(at+readStep, len(b))], int64(at))
		if errors.Is(err, syscall.EIO) {
			unreadable = max(at, HeaderSize)
		} else if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
	}
	c := h.parse(b)
	if c.newer != nil {
		return c.newer
	}
	c.lostAt = cmp.Or(c.lostAt, unreadable)
	return use(c)
}

// CheckVersion refuses a file that a newer journal has handed over. It lets one of another kind pass.
func CheckVersion(file io.ReaderAt) error {
	if _, err := readFileHeader(file); !errors.Is(err, errBadHeader) {
		return err
	}
	return nil
}

func readFileHeader(file io.ReaderAt) (fileHeader, error) {
	var b [HeaderSize]byte
	n, _ := file.ReadAt(b[:], 0)
	return decodeFileHeader(b[:n])
}

// Scan passes on the valid entries of a file that was handed over. It reports false if the file is not of that kind.
func Scan(file io.ReaderAt, size int64, each func(offset int64, e entry.Entry) error) (bool, error) {
	h, err := readFileHeader(file)
	if errors.Is(err, errBadHeader) {
		return false, nil
	} else if err != nil {
		return true, err
	}
	return true, h.read(file, size, func(c contents) error {
		for i, e := range c.entries {
			if err := each(c.offsets[i], e); err != nil {
				return err
			}
		}
		return nil
	})
}

// Start begins a new generation. Whatever Replay found must be recorded durably before,
// and a checkpoint must name the new generation before any Append.
func (j *Journal) Start() (_ Generation, err error) {
	if j.stage, err = offheap.Alloc(stageSize); err != nil {
		return 0, err
	}
	offheap.PreferHuge(j.stage)
	j.last++
	return j.last, j.begin(j.last, 0)
}
