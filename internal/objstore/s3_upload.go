package objstore

import (
	"bytes"
	"context"
	"crypto/md5"
	"encoding/base64"
	"fmt"
	"hash"
	"io"
	"net/http"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
)

const (
	// partSize is the least that S3 allows. All parts but the last are equal, which some stores need.
	partSize = 5 << 20
	maxParts = 10_000
	// partBuffers is how many parts are being filled or sent at a time.
	partBuffers = 2
	// smallObject is the size up to which a buffer grows by need, before it takes a whole part.
	smallObject = 256 << 10
)

// s3Upload is the writer of one Put. Parts are buffered since a request has to be signed
// and may be sent again. An object of one part is sent with a single PUT.
type s3Upload struct {
	ctx   context.Context // its cause is the first failure
	fail  context.CancelCauseFunc
	store *s3Store
	key   *string

	id      *string // nil until there is a second part
	buffer  []byte
	sum     hash.Hash   // of buffer; a whole part at once would keep a core from other work for 10 ms
	spare   chan []byte // buffers not in use, nil until first needed
	parts   []*types.CompletedPart
	sending sync.WaitGroup
}

func (s *s3Store) Put(ctx context.Context, name string, write func(io.Writer) error) error {
	return s.fail("write", name, "s3:PutObject", s.put(ctx, name, write))
}

func (s *s3Store) put(ctx context.Context, name string, write func(io.Writer) error) error {
	if err := checkName(name); err != nil {
		return err
	}
	u := &s3Upload{store: s, key: s.key(name), sum: md5.New(), spare: make(chan []byte, partBuffers)}
	u.ctx, u.fail = context.WithCancelCause(ctx)
	defer u.fail(nil)
	for range partBuffers - 1 {
		u.spare <- nil
	}
	err := write(u)
	if err == nil {
		err = u.finish()
	}
	if err != nil && u.id != nil {
		u.fail(err)
		u.sending.Wait()
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
		defer cancel()
		_ = s.abort(ctx, u.key, u.id) // failing that, Delete aborts it
	}
	return err
}

func (u *s3Upload) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		if len(u.buffer) == partSize {
			if err := u.sendPart(); err != nil {
				u.fail(err)
			}
			select {
			case u.buffer = <-u.spare:
			case <-u.ctx.Done():
			}
		}
		if err := context.Cause(u.ctx); err != nil {
			return len(p) - len(rest), err
		}
		n := min(len(rest), partSize-len(u.buffer))
		if len(u.buffer)+n > smallObject && cap(u.buffer) < partSize {
			u.buffer = append(make([]byte, 0, partSize), u.buffer...)
		}
		u.sum.Write(rest[:n])
		u.buffer, rest = append(u.buffer, rest[:n]...), rest[n:]
	}
	return len(p), nil
}

// sendPart hands the buffer to a goroutine, which makes it a spare once it is stored.
func (u *s3Upload) sendPart() error {
	s := u.store
	if u.id == nil {
		out, err := call(u.ctx, s, (*s3.Client).CreateMultipartUpload, &s3.CreateMultipartUploadInput{Bucket: &s.bucket, Key: u.key})
		if err != nil {
			return err
		}
		u.id = aws.String(aws.ToString(out.UploadId))
	}
	if len(u.parts) == maxParts {
		return fmt.Errorf("the object needs more than %d parts of %d bytes", maxParts, partSize)
	}
	data, sum, part := u.buffer, u.takeSum(), &types.CompletedPart{PartNumber: aws.Int32(int32(len(u.parts) + 1))}
	u.buffer, u.parts = nil, append(u.parts, part)
	u.sending.Go(func() {
		out, err := call(u.ctx, s, (*s3.Client).UploadPart, &s3.UploadPartInput{
			Bucket: &s.bucket, Key: u.key, UploadId: u.id, PartNumber: part.PartNumber,
			Body: bytes.NewReader(data), ContentMD5: sum,
		}, signedByMD5)
		if err != nil {
			u.fail(err)
			return
		}
		part.ETag = out.ETag
		u.spare <- data[:0]
	})
	return nil
}

func (u *s3Upload) finish() error {
	s := u.store
	if err := context.Cause(u.ctx); err != nil {
		return err
	}
	if u.id == nil {
		_, err := call(u.ctx, s, (*s3.Client).PutObject, &s3.PutObjectInput{
			Bucket: &s.bucket, Key: u.key, Body: bytes.NewReader(u.buffer), ContentMD5: u.takeSum(),
		}, signedByMD5)
		return err
	}
	if err := u.sendPart(); err != nil {
		return err
	}
	u.sending.Wait()
	if err := context.Cause(u.ctx); err != nil {
		return err
	}
	var all types.CompletedMultipartUpload
	for _, part := range u.parts {
		all.Parts = append(all.Parts, *part)
	}
	_, err := call(u.ctx, s, (*s3.Client).CompleteMultipartUpload, &s3.CompleteMultipartUploadInput{
		Bucket: &s.bucket, Key: u.key, UploadId: u.id, MultipartUpload: &all,
	})
	return err
}

// takeSum returns the buffer's Content-MD5, and starts on the next.
func (u *s3Upload) takeSum() *string {
	defer u.sum.Reset()
	return aws.String(base64.StdEncoding.EncodeToString(u.sum.Sum(nil)))
}

// signedByMD5 leaves a body out of the signature, as the SDK does by itself over TLS. Its Content-MD5 is signed.
var signedByMD5 = s3.WithAPIOptions(v4.SwapComputePayloadSHA256ForUnsignedPayloadMiddleware)

func (s *s3Store) abort(ctx context.Context, key, id *string) error {
	_, err := call(ctx, s, (*s3.Client).AbortMultipartUpload, &s3.AbortMultipartUploadInput{Bucket: &s.bucket, Key: key, UploadId: id})
	if noUpload(err) {
		return nil
	}
	return err
}

func noUpload(err error) bool {
	status, code := s3Answer(err)
	return status == http.StatusNotFound && code != "NoSuchBucket"
}
