package objstore

import (
	"context"
	"errors"
	"hash/crc32"
	"io"
	"net/http"

	"cloud.google.com/go/storage"
)

// gcsChunk is how much of a resumable upload is held, so that it can be sent again. It is a multiple of 256 KiB.
const gcsChunk = 8 << 20

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func (s *gcsStore) Put(ctx context.Context, name string, write func(io.Writer) error) error {
	err := s.onObject(ctx, name, func(object *storage.ObjectHandle) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		u := &gcsUpload{w: object.NewWriter(ctx)}
		u.w.ContentType = "application/octet-stream"
		err := write(contextWriter{ctx, u})
		if err = orCancelled(ctx, err); err == nil && ctx.Err() == nil {
			return orCancelled(ctx, u.finish())
		}
		if err == nil {
			err = ctx.Err()
		}
		// Only a writer whose context has ended closes without storing what it has.
		if cancel(); u.streaming {
			_ = u.w.Close()
		}
		return err
	})
	if gcsStatus(err) == http.StatusNotFound { // the bucket, or else the upload's session
		if bucket, connectErr := s.connect(ctx); connectErr == nil {
			err = errors.Join(err, s.findBucket(ctx, bucket, name))
		}
	}
	return s.fail("write", name, "storage.objects.create and storage.objects.delete", err)
}

// gcsUpload holds a small object back, since the library takes a whole chunk of memory at the first write.
type gcsUpload struct {
	w         *storage.Writer
	small     []byte
	streaming bool
	checksum  uint32
}

func (u *gcsUpload) Write(p []byte) (int, error) {
	u.checksum = crc32.Update(u.checksum, castagnoli, p)
	if !u.streaming {
		if len(u.small)+len(p) < smallObject {
			u.small = append(u.small, p...)
			return len(p), nil
		}
		if err := u.start(gcsChunk); err != nil {
			return 0, err
		}
	}
	return u.w.Write(p)
}

func (u *gcsUpload) start(chunk int) error {
	u.w.ChunkSize, u.w.ChunkRetryDeadline, u.streaming = chunk, callTimeout, true
	_, err := u.w.Write(u.small)
	u.small = nil
	return err
}

// finish leaves it to the library to send the CRC32C, which GCS checks before it stores the object.
func (u *gcsUpload) finish() error {
	if !u.streaming {
		if err := u.start(smallObject); err != nil {
			return err
		}
	}
	if err := u.w.Close(); err != nil {
		return err
	}
	// An emulator may give no checksum.
	if stored := u.w.Attrs().CRC32C; stored != 0 && stored != u.checksum {
		return errors.New("the store's checksum is not that of what was sent")
	}
	return nil
}
