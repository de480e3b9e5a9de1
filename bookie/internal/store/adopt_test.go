package store

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/disk/disktest"
)

// twoDisks refuses links, as a system does between file systems.
type twoDisks struct{ *disktest.Disk }

func (twoDisks) Link(_, _ string) error { return syscall.EXDEV }

func TestLargeEntriesStayInTheirJournalFile(t *testing.T) {
	t.Parallel()
	for magic, sameDisk := range map[string]bool{"VJNL": true, "VLOG": false} {
		t.Run(magic, func(t *testing.T) {
			d := blankDisk(t)
			opts := options(d, true)
			if opts.Memory = 700 << 10; !sameDisk {
				opts.FS = twoDisks{d}
			}
			s := mustOpen(t, opts)
			for range 3 { // so that journal files would be recycled
				write(t, s, key{2, 99}, key{1, 49}, key{2, 49}, key{1, 99})
				require.NoError(t, s.Checkpoint())
				write(t, s, key{3, 0})
				require.NoError(t, s.Checkpoint())
			}
			require.Contains(t, string(contentsOf(t, d, files(t, d, entriesDir)[0])[:8]), magic)
			require.NoError(t, s.Drop([]int64{2, 3}))
			require.Equal(t, "absent×49 present×1 absent×49 present×1", story(t, s, 1, 100))

			noIndex := d.Crash(nil)
			require.NoError(t, noIndex.RemoveAll(indexDir))
			require.Equal(t, "unknown×49 present×1 unknown×49 present×1", story(t, mustOpen(t, options(noIndex, false)), 1, 100))

			require.NoError(t, compactAll(s))
			require.Len(t, files(t, d, entriesDir), 1)
			require.Equal(t, "absent×49 present×1 absent×49 present×1", story(t, s, 1, 100))
		})
	}
}
