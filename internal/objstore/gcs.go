package objstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"strings"
	"sync"

	"cloud.google.com/go/storage"
	"google.golang.org/api/googleapi"
	"google.golang.org/api/iterator"

	"github.com/varve/varve/internal/redact"
)

// gcsStore keeps objects in Google Cloud Storage, through its JSON API.
type gcsStore struct {
	gcsLocation

	mu        sync.Mutex
	handle    *storage.BucketHandle // made on first use, since that looks for credentials
	plain     *http.Client          // sends no token
	transport *http.Transport
}

func gcsStatus(err error) int {
	if answer, ok := errors.AsType[*googleapi.Error](err); ok {
		return answer.Code
	}
	return 0
}

// fail adds the remedy, where the answer shows one. Rights are the IAM permissions that the call needs.
func (s *gcsStore) fail(verb, name, rights string, err error) error {
	if err == nil {
		return nil
	}
	status := gcsStatus(err)
	switch {
	case errors.As(err, new(permanent)):
	case errors.Is(err, storage.ErrBucketNotExist):
		err = s.errNoBucket()
	case s.anonymous && (status == http.StatusUnauthorized || status == http.StatusForbidden):
		err = permanent{fmt.Errorf("%w; no credentials were sent: put anonymous=false in the store's URL", err)}
	case status == http.StatusUnauthorized || errors.As(err, new(tokenError)):
		s.forgetCredentials()
		err = fmt.Errorf("%w; correct or renew the Google credentials where Varve runs", err)
	case status == http.StatusForbidden:
		err = permanent{fmt.Errorf("%w; grant Varve's service account %s on the bucket, as roles/storage.objectUser does", err, rights)}
	case errors.Is(err, io.EOF): // a connection that was cut must not pass for the end of the data
		err = errors.New(err.Error())
	}
	return fmt.Errorf("%s gs://%s/%s%s: %w", verb, s.bucket, s.prefix, name, redact.Error(err))
}

// onObject makes a call about one object, and tells a missing object from a missing bucket: both are a 404.
func (s *gcsStore) onObject(ctx context.Context, name string, call func(*storage.ObjectHandle) error) error {
	if err := checkName(name); err != nil {
		return err
	}
	bucket, err := s.connect(ctx)
	if err != nil {
		return err
	}
	if err = call(bucket.Object(s.prefix + name)); !errors.Is(err, storage.ErrObjectNotExist) {
		return err
	}
	if err := s.findBucket(ctx, bucket, name); err != nil {
		return err
	}
	return ErrNotFound
}

// findBucket lists, since reading a bucket's own record needs a further right.
func (s *gcsStore) findBucket(ctx context.Context, bucket *storage.BucketHandle, name string) error {
	objects := bucket.Objects(ctx, &storage.Query{Prefix: s.prefix + name})
	objects.PageInfo().MaxSize = 1
	if _, err := objects.Next(); !errors.Is(err, iterator.Done) {
		return err
	}
	return nil
}

func (s *gcsStore) Get(ctx context.Context, name string, offset, length int64) (body io.ReadCloser, err error) {
	if err = checkRange(name, offset, length); err == nil {
		err = s.onObject(ctx, name, func(object *storage.ObjectHandle) (err error) {
			body, err = openGCSRange(ctx, object, offset, length)
			return err
		})
	}
	return body, s.fail("read", name, "storage.objects.get and storage.objects.list", err)
}

func openGCSRange(ctx context.Context, object *storage.ObjectHandle, offset, length int64) (io.ReadCloser, error) {
	r, err := object.NewRangeReader(ctx, offset, length)
	switch {
	case gcsStatus(err) == http.StatusRequestedRangeNotSatisfiable:
		return nil, errTooShort(offset + length)
	case err != nil && strings.Contains(err.Error(), "partial request not satisfied"): // the library has no type for it
		return nil, errRangeIgnored
	case err != nil:
		return nil, err
	case r.Attrs.Size >= 0 && r.Attrs.Size < offset+length:
		err = errTooShort(offset + length)
	case r.Attrs.StartOffset != offset || r.Remain() != length && r.Remain() >= 0:
		err = errRangeIgnored
	default:
		return gcsRange{io.LimitReader(r, length), r}, nil
	}
	_ = r.Close()
	return nil, err
}

type gcsRange struct {
	rest io.Reader
	io.Closer
}

// Read asks for little, since the library returns only with a full buffer, and a slow link would look stalled.
func (r gcsRange) Read(p []byte) (int, error) { return r.rest.Read(p[:min(len(p), 64<<10)]) }

func (s *gcsStore) Size(ctx context.Context, name string) (size int64, err error) {
	err = s.onObject(ctx, name, func(object *storage.ObjectHandle) error {
		attrs, err := object.Attrs(ctx)
		if err == nil {
			size = attrs.Size
		}
		return err
	})
	return size, s.fail("find", name, "storage.objects.get and storage.objects.list", err)
}

func (s *gcsStore) Delete(ctx context.Context, name string) error {
	err := s.onObject(ctx, name, func(object *storage.ObjectHandle) error { return object.Delete(ctx) })
	if errors.Is(err, ErrNotFound) {
		return nil
	}
	return s.fail("delete", name, "storage.objects.delete and storage.objects.list", err)
}

func (s *gcsStore) List(ctx context.Context, prefix string) iter.Seq2[Object, error] {
	return listing(func(yield func(Object) bool) error {
		return s.list(ctx, prefix, "", checkPrefix(prefix), func(attrs *storage.ObjectAttrs) bool {
			name := strings.TrimPrefix(attrs.Name, s.prefix)
			// Consoles make empty objects to stand for folders.
			return checkName(name) != nil || yield(Object{Name: name, Size: attrs.Size})
		})
	})
}

func (s *gcsStore) Folders(ctx context.Context, prefix string) iter.Seq2[string, error] {
	return listing(func(yield func(string) bool) error {
		return s.list(ctx, prefix, "/", checkFolder(prefix), func(attrs *storage.ObjectAttrs) bool {
			part := strings.TrimSuffix(strings.TrimPrefix(attrs.Prefix, s.prefix+prefix), "/")
			return checkName(part) != nil || yield(part)
		})
	})
}

// Uploads yields none: GCS lists no resumable uploads, and drops them after a week.
func (s *gcsStore) Uploads(_ context.Context, prefix string) iter.Seq2[Upload, error] {
	return listing(func(func(Upload) bool) error { return s.fail("list", prefix+"*", "", checkPrefix(prefix)) })
}

func (s *gcsStore) list(ctx context.Context, prefix, delimiter string, bad error, yield func(*storage.ObjectAttrs) bool) (err error) {
	defer func() { err = s.fail("list", prefix+"*", "storage.objects.list", err) }()
	query := &storage.Query{Prefix: s.prefix + prefix, Delimiter: delimiter}
	if err := errors.Join(bad, query.SetAttrSelection([]string{"Name", "Size"})); err != nil {
		return err
	}
	bucket, err := s.connect(ctx)
	if err != nil {
		return err
	}
	for objects := bucket.Objects(ctx, query); ; {
		attrs, err := objects.Next()
		if errors.Is(err, iterator.Done) {
			return nil
		}
		if err != nil || !yield(attrs) {
			return err
		}
	}
}
