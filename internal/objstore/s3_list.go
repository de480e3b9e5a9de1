package objstore

import (
	"context"
	"errors"
	"iter"
	"net/http"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
)

func (s *s3Store) List(ctx context.Context, prefix string) iter.Seq2[Object, error] {
	return listing(func(yield func(Object) bool) error {
		err := checkPrefix(prefix)
		if err == nil {
			err = s.eachPage(ctx, prefix, nil, func(page *s3.ListObjectsV2Output) bool {
				for _, o := range page.Contents {
					name := strings.TrimPrefix(aws.ToString(o.Key), s.prefix)
					// Consoles make empty objects to stand for folders.
					if checkName(name) == nil && !yield(Object{Name: name, Size: aws.ToInt64(o.Size)}) {
						return false
					}
				}
				return true
			})
		}
		return s.fail("list", prefix+"*", "s3:ListBucket", err)
	})
}

func (s *s3Store) Folders(ctx context.Context, prefix string) iter.Seq2[string, error] {
	return listing(func(yield func(string) bool) error {
		err := checkFolder(prefix)
		if err == nil {
			err = s.eachPage(ctx, prefix, aws.String("/"), func(page *s3.ListObjectsV2Output) bool {
				for _, common := range page.CommonPrefixes {
					part := strings.TrimSuffix(strings.TrimPrefix(aws.ToString(common.Prefix), s.prefix+prefix), "/")
					if checkName(part) == nil && !yield(part) {
						return false
					}
				}
				return true
			})
		}
		return s.fail("list", prefix+"*", "s3:ListBucket", err)
	})
}

func (s *s3Store) eachPage(ctx context.Context, prefix string, delimiter *string, yield func(*s3.ListObjectsV2Output) bool) error {
	in := &s3.ListObjectsV2Input{Bucket: &s.bucket, Prefix: s.key(prefix), Delimiter: delimiter}
	for {
		page, err := call(ctx, s, (*s3.Client).ListObjectsV2, in)
		if err != nil || !yield(page) || !aws.ToBool(page.IsTruncated) {
			return err
		}
		if token := aws.ToString(page.NextContinuationToken); token == "" || token == aws.ToString(in.ContinuationToken) {
			return errors.New("the store cut the listing short and did not say where it goes on")
		}
		in.ContinuationToken = page.NextContinuationToken
	}
}

func (s *s3Store) Uploads(ctx context.Context, prefix string) iter.Seq2[Upload, error] {
	return listing(func(yield func(Upload) bool) error {
		return s.fail("list the uploads of", prefix+"*", "s3:ListBucketMultipartUploads", s.uploads(ctx, prefix, yield))
	})
}

func (s *s3Store) uploads(ctx context.Context, prefix string, yield func(Upload) bool) error {
	if err := checkPrefix(prefix); err != nil {
		return err
	}
	found := false
	offer := func(upload types.MultipartUpload) bool {
		name, inside := strings.CutPrefix(aws.ToString(upload.Key), s.prefix)
		if !inside || !strings.HasPrefix(name, prefix) || checkName(name) != nil {
			return true
		}
		found = true
		return yield(Upload{Name: name, Abort: func(ctx context.Context) error {
			return s.fail("abort an upload of", name, "s3:AbortMultipartUpload", s.abort(ctx, upload.Key, upload.UploadId))
		}})
	}
	// MinIO finds nothing under a prefix that is not a whole key, so the whole bucket is listed if that is allowed.
	err := s.eachUpload(ctx, nil, offer)
	if status, _ := s3Answer(err); status == http.StatusForbidden && !found {
		return s.eachUpload(ctx, s.key(prefix), offer)
	}
	return err
}

func (s *s3Store) eachUpload(ctx context.Context, keyPrefix *string, yield func(types.MultipartUpload) bool) error {
	in := &s3.ListMultipartUploadsInput{Bucket: &s.bucket, Prefix: keyPrefix}
	for {
		page, err := call(ctx, s, (*s3.Client).ListMultipartUploads, in)
		if noUpload(err) { // some stores answer so until a bucket's first upload
			return nil
		} else if err != nil {
			return err
		}
		for _, upload := range page.Uploads {
			if !yield(upload) {
				return nil
			}
		}
		if !aws.ToBool(page.IsTruncated) {
			return nil
		}
		if aws.ToString(page.NextKeyMarker) == aws.ToString(in.KeyMarker) && aws.ToString(page.NextUploadIdMarker) == aws.ToString(in.UploadIdMarker) {
			return errors.New("the store cut the list of uploads short and did not say where it goes on")
		}
		in.KeyMarker, in.UploadIdMarker = page.NextKeyMarker, page.NextUploadIdMarker
	}
}

func (s *s3Store) abortUploads(ctx context.Context, name string) error {
	var abortErr error
	key := s.key(name)
	err := s.eachUpload(ctx, key, func(upload types.MultipartUpload) bool {
		if aws.ToString(upload.Key) == *key {
			abortErr = s.abort(ctx, key, upload.UploadId)
		}
		return abortErr == nil
	})
	return errors.Join(err, abortErr)
}
