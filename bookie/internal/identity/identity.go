// Package identity ties a bookie to its folders. The data folder and the journal folder
// each hold the same file, named "identity":
//
//	varve-bookie FORMAT
//	id ID
//	cluster CLUSTER-ID, quoted
//	crc32 CHECKSUM of the lines above
//
// While a bookie is first being set up, the data folder's is named "identity.new".
package identity

import (
	"bytes"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"log/slog"
	"path/filepath"

	"github.com/varve/varve/internal/disk"
	"github.com/varve/varve/internal/formats"
)

const (
	format   = 1
	fileName = "identity"
	newName  = "identity.new"
	maxSize  = 4096
	layout   = "varve-bookie %d\nid %s\ncluster %q\n"
)

var errDamaged = errors.New("it is damaged")

type identity struct{ id, cluster string }

func (i identity) encode() []byte {
	b := fmt.Appendf(nil, layout, format, i.id, i.cluster)
	return fmt.Appendf(b, "crc32 %08x\n", crc32.ChecksumIEEE(b))
}

func decode(b []byte) (identity, error) {
	var i identity
	var version int
	n, err := fmt.Sscanf(string(b), layout, &version, &i.id, &i.cluster)
	switch {
	case n > 0 && version > format:
		return identity{}, formats.Check("it", version, format)
	case err != nil || !bytes.Equal(b, i.encode()):
		return identity{}, errDamaged
	}
	return i, nil
}

// Request says which folders to claim, and for which cluster.
type Request struct {
	FS              disk.FS
	Dir, JournalDir string
	Cluster         string
	// Contents names what a bookie keeps in Dir. A folder with any of it is not a blank one.
	Contents []string
	Logger   *slog.Logger
}

// Folders are a bookie's folders, locked.
type Folders struct {
	ID string
	// New says that the bookie has never served, so that nothing can be missing from its folders.
	New bool

	req   Request
	locks []io.Closer
}

// Claim locks the folders, checks that they belong together and to the cluster, and
// gives blank ones an identity. Folders that it refuses stay as they were.
func Claim(req Request) (*Folders, error) {
	f := &Folders{req: req}
	if err := f.claim(); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func (f *Folders) claim() error {
	// Folders that exist are judged before any is created.
	var missing []string
	for _, dir := range []string{f.req.Dir, f.req.JournalDir} {
		exists, err := disk.Exists(f.req.FS, dir)
		if exists {
			err = f.lock(dir)
		} else {
			missing = append(missing, dir)
		}
		if err != nil {
			return err
		}
	}
	if _, _, err := f.judge(); err != nil {
		return err
	}
	for _, dir := range missing {
		if err := disk.MakeDir(f.req.FS, dir); err != nil {
			return fmt.Errorf("cannot create %s: %w", dir, err)
		}
		if err := f.lock(dir); err != nil {
			return err
		}
	}
	self, unwritten, err := f.judge()
	if err != nil {
		return err
	}
	f.ID = self.id
	for _, path := range unwritten {
		if !f.New {
			f.req.Logger.Error("an identity file is missing or damaged; restoring it from its twin", "file", path)
		}
		if err := disk.WriteFile(f.req.FS, path, self.encode()); err != nil {
			return fmt.Errorf("cannot write %s: %w", path, err)
		}
	}
	return nil
}

func (f *Folders) lock(dir string) error {
	lock, err := disk.Lock(f.req.FS, dir)
	if errors.Is(err, disk.ErrLocked) {
		return fmt.Errorf("folder %s is in use by another bookie: stop that one, or give this one folders of its own", dir)
	}
	if err == nil {
		f.locks = append(f.locks, lock)
	}
	return err
}

// judge decides who the bookie is, and which files have yet to say so.
func (f *Folders) judge() (self identity, unwritten []string, err error) {
	req := f.req
	journalPath := filepath.Join(req.JournalDir, fileName)
	self, path, err := f.readData()
	if err != nil {
		return self, nil, err
	}
	twin, err := f.read(journalPath)
	if err != nil {
		return self, nil, err
	}
	if self.id == "" {
		unwritten = append(unwritten, path)
		switch {
		case f.New:
			var id [8]byte
			_, _ = rand.Read(id[:]) // never fails
			self = identity{id: hex.EncodeToString(id[:]), cluster: req.Cluster}
		case twin.id != "" && filepath.Dir(req.JournalDir) == req.Dir:
			self = twin
		default:
			return self, nil, fmt.Errorf("folder %s holds a bookie's data, but its file %q is missing or damaged: "+
				"copy that file from the bookie's journal folder, or empty the folder to join as a new bookie", req.Dir, fileName)
		}
	}
	switch {
	case self.cluster != req.Cluster:
		return self, nil, fmt.Errorf("folder %s belongs to another cluster (%s, not %s): "+
			"point --meta at that cluster's etcd, or give --data an empty folder", req.Dir, self.cluster, req.Cluster)
	case twin.id == "":
		unwritten = append(unwritten, journalPath)
	case twin != self:
		return self, nil, fmt.Errorf("journal folder %s belongs to another bookie (%s) than data folder %s: "+
			"give --journal the folder that goes with that data, or an empty one if the data folder is new", req.JournalDir, twin.id, req.Dir)
	}
	return self, unwritten, nil
}

// readData returns the data folder's identity, if any, and its path. It sets f.New.
func (f *Folders) readData() (identity, string, error) {
	path, newPath := filepath.Join(f.req.Dir, fileName), filepath.Join(f.req.Dir, newName)
	f.New = false
	if self, err := f.read(path); self.id != "" || err != nil {
		return self, path, err
	}
	if self, err := f.read(newPath); self.id != "" || err != nil {
		f.New = true
		return self, newPath, err
	}
	for _, name := range f.req.Contents {
		if exists, err := disk.Exists(f.req.FS, filepath.Join(f.req.Dir, name)); exists || err != nil {
			return identity{}, path, err
		}
	}
	f.New = true
	return identity{}, newPath, nil
}

// read returns the zero identity for a file that is missing or damaged.
func (f *Folders) read(path string) (identity, error) {
	var i identity
	b, err := disk.ReadFile(f.req.FS, path, maxSize)
	if err == nil {
		i, err = decode(b)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, errDamaged) {
		return i, fmt.Errorf("cannot use %s: %w", path, err)
	}
	return i, nil
}

// Establish records that the bookie is set up. It must be called before the bookie serves.
func (f *Folders) Establish() error {
	if !f.New {
		// The process that renamed the file may have died before it synced the folder.
		return disk.SyncDir(f.req.FS, f.req.Dir)
	}
	return disk.Rename(f.req.FS, filepath.Join(f.req.Dir, newName), filepath.Join(f.req.Dir, fileName))
}

// Close unlocks the folders.
func (f *Folders) Close() error {
	var err error
	for _, lock := range f.locks {
		err = errors.Join(err, lock.Close())
	}
	f.locks = nil
	return err
}
