// Package bucket is the S3 store of a benchmark: one bucket on loopback, as slow as a distant
// one, which counts what is fetched. It speaks what brokers use of the protocol, and checks no signature.
//
// Objects are extents of one file that only grows, so that 100,000 small ones cost little and the kernel copies the large ones.
package bucket

import (
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const bucketName = "bench"

// Env is what a process needs to use a bucket, and not the machine's own AWS configuration.
var Env = []string{"AWS_ACCESS_KEY_ID=bench", "AWS_SECRET_ACCESS_KEY=bench", "AWS_CONFIG_FILE=" + os.DevNull, "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull}

// Bucket is safe for concurrent use.
type Bucket struct {
	file     *os.File
	end      atomic.Int64
	growing  sync.RWMutex // held for reading by whoever moves end
	endpoint string
	server   *http.Server

	shape       atomic.Pointer[Shape]
	counted     string
	gets, bytes atomic.Int64
	serving     atomic.Int64

	mu      sync.Mutex
	objects map[string]object
	names   []string // sorted, or nil if that is to be done again
	uploads map[string]map[int]object
	begun   int
}

type extent struct{ offset, length int64 }

type object []extent

func (o object) size() (n int64) {
	for _, e := range o {
		n += e.length
	}
	return n
}

// slice returns a range that is within the object.
func (o object) slice(offset, length int64) (part object) {
	for _, e := range o {
		if n := min(e.length-offset, length); n > 0 {
			part, length = append(part, extent{e.offset + offset, n}), length-n
		}
		offset = max(offset-e.length, 0)
	}
	return part
}

// Start serves an empty bucket from a new file, at full speed until [Bucket.SetShape].
// It counts the GETs of objects that have counted in their names.
func Start(path, counted string) (*Bucket, error) {
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	b := &Bucket{file: file, endpoint: "http://" + l.Addr().String(), counted: counted, objects: map[string]object{}, uploads: map[string]map[int]object{}}
	b.SetShape(Shape{})
	b.server = &http.Server{Handler: http.HandlerFunc(b.serve), ReadHeaderTimeout: time.Minute}
	go func() { _ = b.server.Serve(l) }() // its clients report a failure
	return b, nil
}

// Close stops the server, and leaves the file.
func (b *Bucket) Close() error { return errors.Join(b.server.Close(), b.file.Close()) }

// Received returns the bytes of all uploads so far, finished or not.
func (b *Bucket) Received() int64 { return b.end.Load() }

// Prepare does ahead of a measurement what the system would do during it: it finds blocks and
// pages for so many more bytes of uploads, and puts the earlier ones on the disk.
func (b *Bucket) Prepare(uploads int64) error {
	b.growing.Lock()
	defer b.growing.Unlock()
	zeros := make([]byte, 1<<20)
	for done := int64(0); done < uploads; done += int64(len(zeros)) {
		if _, err := b.file.WriteAt(zeros, b.end.Load()+done); err != nil {
			return err
		}
	}
	return b.file.Sync()
}

// URL returns the bucket as a store's URL.
func (b *Bucket) URL() string {
	return "s3://" + bucketName + "?region=us-east-1&path-style=true&endpoint=" + url.QueryEscape(b.endpoint)
}

// appender writes an object at the file's end.
type appender struct {
	bucket *Bucket
	object object
}

func (a *appender) Write(p []byte) (int, error) {
	a.bucket.growing.RLock()
	defer a.bucket.growing.RUnlock()
	length := int64(len(p))
	offset := a.bucket.end.Add(length) - length
	if last := len(a.object) - 1; last >= 0 && a.object[last].offset+a.object[last].length == offset {
		a.object[last].length += length
	} else {
		a.object = append(a.object, extent{offset, length})
	}
	return a.bucket.file.WriteAt(p, offset)
}

// Put stores an object. Like Open and Size, it is neither slowed nor counted.
func (b *Bucket) Put(name string, write func(io.Writer) error) error {
	a := appender{bucket: b}
	if err := write(&a); err != nil {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.objects[name], b.names = a.object, nil
	return nil
}

// Open reads as much of a range as there is.
func (b *Bucket) Open(name string, offset, length int64) io.Reader {
	o, _ := b.find(name)
	var parts []io.Reader
	for _, e := range o.slice(offset, length) {
		parts = append(parts, io.NewSectionReader(b.file, e.offset, e.length))
	}
	return io.MultiReader(parts...)
}

// Size returns an object's size, or 0 if there is none.
func (b *Bucket) Size(name string) int64 {
	o, _ := b.find(name)
	return o.size()
}

func (b *Bucket) find(name string) (object, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	o, ok := b.objects[name]
	return o, ok
}

// list returns a page of a listing. A token is the least name that may still come.
func (b *Bucket) list(prefix, delimiter, token string, most int) (page listing) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.names == nil {
		b.names = slices.Sorted(maps.Keys(b.objects))
	}
	for from := max(prefix, token); ; most-- {
		i, _ := slices.BinarySearch(b.names, from)
		if i == len(b.names) || !strings.HasPrefix(b.names[i], prefix) {
			return page
		}
		name := b.names[i]
		if most == 0 {
			page.IsTruncated, page.NextContinuationToken = true, name
			return page
		}
		if folder, _, deeper := strings.Cut(name[len(prefix):], delimiter); deeper && delimiter != "" {
			page.CommonPrefixes = append(page.CommonPrefixes, listedFolder{prefix + folder + delimiter})
			from = prefix + folder + delimiter + "\xff"
		} else {
			page.Contents = append(page.Contents, listedObject{name, b.objects[name].size()})
			from = name + "\x00"
		}
	}
}
