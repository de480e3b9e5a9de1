package tlsconf

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/varve/varve/internal/durable"
)

const (
	caName = "ca"
	// maxName leaves room for an extension within the 255 bytes of a file's name.
	maxName = 251
)

// Folder holds a CA as ca.crt and ca.key, and what it has issued as NAME.crt and NAME.key.
type Folder string

// Issued is a certificate that has been written.
type Issued struct {
	Files
	Leaf *x509.Certificate
}

func (f Folder) files(name string) Files {
	in := func(file string) string { return filepath.Join(string(f), file) }
	return Files{Cert: in(name + ".crt"), Key: in(name + ".key"), CA: in(caName + ".crt")}
}

// Of returns where the files of a role, or of a node with that first host, are or would be.
func (f Folder) Of(holder string) Files { return f.files(fileName(holder)) }

// Init makes the folder's CA. It never replaces one.
func (f Folder) Init(expires time.Time) (Issued, error) {
	ca, err := NewCA(expires)
	if err != nil {
		return Issued{}, err
	}
	if err := durable.MakeDir(string(f), 0o700); err != nil {
		return Issued{}, fmt.Errorf("%w: give a folder that this user can write", err)
	}
	files := f.files(caName)
	err = create(files.Key, ca.KeyPEM, 0o600)
	if err == nil {
		if err = create(files.Cert, ca.CertPEM, 0o644); err != nil {
			_ = os.Remove(files.Key) // the one just made
		}
	}
	switch {
	case errors.Is(err, fs.ErrExist):
		return Issued{}, fmt.Errorf("%s holds a CA already, which is never replaced: use it with `varve cert issue`, or give another folder", f)
	case err != nil:
		return Issued{}, fmt.Errorf("%w: give a folder that this user can write", err)
	}
	return Issued{files, ca.Leaf}, durable.Sync(string(f))
}

// IssueNode writes a node's certificate under the name of its first host. It renews one that is there.
func (f Folder) IssueNode(hosts []string, expires time.Time) (Issued, error) {
	ca, err := f.open()
	if err != nil {
		return Issued{}, err
	}
	pair, err := ca.Node(hosts, expires)
	if err != nil {
		return Issued{}, err
	}
	first := hosts[0]
	if ip := net.ParseIP(first); ip != nil {
		first = ip.String()
	}
	return f.write(hosts[0], pair, func(old *x509.Certificate) bool { return IsNode(old) && slices.Contains(Hosts(old), first) })
}

// IssueClient writes a client's certificate under the name of its role. It renews one that is there.
func (f Folder) IssueClient(role string, expires time.Time) (Issued, error) {
	ca, err := f.open()
	if err != nil {
		return Issued{}, err
	}
	pair, err := ca.Client(role, expires)
	if err != nil {
		return Issued{}, err
	}
	return f.write(role, pair, func(old *x509.Certificate) bool { return !old.IsCA && old.Subject.CommonName == role })
}

func (f Folder) open() (*CA, error) {
	files := f.files(caName)
	cert, certErr := os.ReadFile(files.Cert)
	key, keyErr := os.ReadFile(files.Key)
	if err := cmp.Or(certErr, keyErr); errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil, fmt.Errorf("%s lacks a CA's ca.crt or ca.key: give the folder that has both, or make one with `varve cert init`", f)
	} else if err != nil {
		return nil, fmt.Errorf("cannot read the CA: %w; run this as the user who made it", err)
	}
	ca, err := ParseCA(cert, key)
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s and %s are not a CA (%w): put the right ones back, or run `varve cert init` on another folder", files.Cert, files.Key, err)
	case time.Now().After(ca.Leaf.NotAfter):
		return nil, fmt.Errorf("the CA in %s expired at %s: run `varve cert init` on another folder", f, ca.Leaf.NotAfter.Format(time.RFC3339))
	}
	return ca, nil
}

// write replaces only a certificate that same takes for an earlier one of this holder's.
func (f Folder) write(holder string, pair Pair, same func(*x509.Certificate) bool) (Issued, error) {
	name := fileName(holder)
	switch {
	case strings.EqualFold(name, caName):
		return Issued{}, fmt.Errorf("the files of %q would be the CA's own: choose another role, or put another host first", holder)
	case name == "" || len(name) > maxName:
		return Issued{}, fmt.Errorf("%.80q makes no file name of 1 to %d bytes: choose a shorter role, or put a shorter host first", holder, maxName)
	}
	files := f.files(name)
	if exists(files.Cert) || exists(files.Key) {
		content, _ := readFile(files.Cert) // what cannot be read is nobody's to replace
		if old, err := parseCertificates(files.Cert, content); err != nil || !same(old[0]) {
			return Issued{}, fmt.Errorf("%s or its .key exists, and is not an earlier certificate of this kind for %q: move it away, or choose another name", files.Cert, holder)
		}
	}
	stage, err := os.MkdirTemp(string(f), ".new-")
	if err != nil {
		return Issued{}, fmt.Errorf("%w: give a folder that this user can write", err)
	}
	defer os.RemoveAll(stage) //nolint:errcheck // it is empty unless a step has failed, which is reported
	staged := Folder(stage).files("new")
	err = errors.Join(create(staged.Key, pair.KeyPEM, 0o600), create(staged.Cert, pair.CertPEM, 0o644))
	// The certificate goes first, since with it in place a second run can finish what a crash has left.
	if err == nil {
		err = os.Rename(staged.Cert, files.Cert)
	}
	if err == nil {
		err = os.Rename(staged.Key, files.Key)
	}
	if err != nil {
		return Issued{}, fmt.Errorf("cannot write the certificate: %w", err)
	}
	return Issued{files, pair.Leaf}, durable.Sync(string(f))
}

// fileName writes as %XX each byte that could leave the folder, hide the file or trouble a shell. No two holders get one name.
func fileName(holder string) string {
	var name strings.Builder
	for i, b := range []byte(holder) {
		alphanumeric := 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' || '0' <= b && b <= '9'
		if alphanumeric || strings.IndexByte("_:@=+", b) >= 0 || i > 0 && (b == '.' || b == '-') {
			name.WriteByte(b)
		} else {
			fmt.Fprintf(&name, "%%%02X", b)
		}
	}
	return name.String()
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// create writes a new file durably, or leaves none.
func create(path string, content []byte, mode fs.FileMode) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		_ = os.Remove(path)
	}
	return err
}
