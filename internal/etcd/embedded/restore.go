package embedded

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"go.etcd.io/etcd/etcdutl/v3/snapshot"
	"go.uber.org/zap"

	"github.com/varve/varve/internal/durable"
)

// Restore makes a member's folder from a snapshot of etcd, whole or not at all. The folder must not exist.
// Members that are restored from one file with the same Peers form a new cluster, which none of the old can join.
func Restore(cfg Config, file string) error {
	ec, err := etcdConfig(cfg)
	if err != nil {
		return err
	}
	if _, err := os.Lstat(cfg.Dir); !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s exists, and a restore replaces nothing: move it away, or give --data another folder", cfg.Dir)
	}
	sum, err := digest(file)
	if err != nil {
		return fmt.Errorf("cannot read the snapshot: %w", err)
	}
	work := cfg.Dir + ".restoring"
	if err := os.RemoveAll(work); err != nil {
		return err
	}
	err = snapshot.NewV3(zap.NewNop()).Restore(snapshot.RestoreConfig{
		SnapshotPath: file, OutputDataDir: work, Name: ec.Name, PeerURLs: []string{ec.AdvertisePeerUrls[0].String()},
		InitialCluster: ec.InitialCluster, InitialClusterToken: fmt.Sprintf("varve-%x", sum),
	})
	if err != nil {
		return errors.Join(fmt.Errorf("cannot restore %s: %w; give a whole file from `varve meta snapshot`", file, err), os.RemoveAll(work))
	}
	err = filepath.WalkDir(work, func(path string, _ fs.DirEntry, err error) error { return errors.Join(err, durable.Sync(path)) })
	if err == nil {
		err = os.Rename(work, cfg.Dir)
	}
	return errors.Join(err, durable.Sync(filepath.Dir(cfg.Dir)))
}

func digest(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	sum := sha256.New()
	_, err = io.Copy(sum, f)
	return sum.Sum(nil), err
}
