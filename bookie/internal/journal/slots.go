package journal

import (
	"fmt"
	"path/filepath"
	"slices"
)

// takeSlot returns the slot for a new generation: a used one if possible.
func (j *Journal) takeSlot(h fileHeader) (s *slot, isNew bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if i := slices.IndexFunc(j.slots, j.isSpare); i >= 0 {
		j.slots[i].header = h
		return j.slots[i], false
	}
	for n := 0; ; n++ {
		path := filepath.Join(j.opts.Dir, fmt.Sprintf("%d%s", n, suffix))
		if !slices.ContainsFunc(j.slots, func(s *slot) bool { return s.path == path }) {
			s = &slot{path: path, header: h}
			j.slots = append(j.slots, s)
			return s, true
		}
	}
}

func (j *Journal) isPast(s *slot) bool { return s.header.generation < max(j.needed, 1) }

func (j *Journal) isSpare(s *slot) bool { return j.isPast(s) && !s.retired }

// HandOver gives the file of a generation that has ended a second name, and returns its size.
// The file is never written again. It reports false, and changes nothing, if the file is larger
// than maxSize or cannot be linked, as from another file system. Release must not run meanwhile.
func (j *Journal) HandOver(g Generation, path string, maxSize int64) (size int64, ok bool) {
	j.mu.Lock()
	s := j.slots[slices.IndexFunc(j.slots, func(s *slot) bool { return s.header.generation == g })]
	j.mu.Unlock()
	if size = s.size.Load(); size > maxSize || j.opts.FS.Link(s.path, path) != nil {
		return 0, false
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	s.retired = true
	return size, true
}

// Release says that a durable checkpoint has made the generations before g needless.
// It must not run beside itself or Trim.
func (j *Journal) Release(g Generation) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.needed = g
	return j.removeRetired()
}

// Trim removes the files that a burst has left, but for one spare.
func (j *Journal) Trim() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	spares := 0
	for _, s := range j.slots {
		if j.isSpare(s) {
			spares++
			s.retired = spares > 1
		}
	}
	return j.removeRetired()
}

// removeRetired lets go of the lock while it removes a file. The slot stays until then, to keep its name from a new file.
func (j *Journal) removeRetired() error {
	for {
		i := slices.IndexFunc(j.slots, func(s *slot) bool { return j.isPast(s) && s.retired })
		if i < 0 {
			return nil
		}
		s := j.slots[i]
		j.mu.Unlock()
		err := j.opts.FS.Remove(s.path)
		j.mu.Lock()
		if err != nil {
			return err
		}
		j.slots = slices.DeleteFunc(j.slots, func(other *slot) bool { return other == s })
	}
}

// Size returns the size of the journal's files.
func (j *Journal) Size() (bytes int64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, s := range j.slots {
		bytes += s.size.Load()
	}
	return bytes
}
