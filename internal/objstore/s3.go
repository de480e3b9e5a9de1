package objstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"

	"github.com/varve/varve/internal/redact"
)

// s3Store keeps objects in S3, or in anything that speaks its protocol.
type s3Store struct {
	s3Location

	mu     sync.Mutex
	client *s3.Client // made on first use, since that reads files
	http   *http.Client
}

func (s *s3Store) connect(ctx context.Context) (*s3.Client, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.client != nil {
		return s.client, nil
	}
	cfg, err := config.LoadDefaultConfig(ctx, config.WithRegion(s.region), config.WithDefaultRegion("us-east-1"), config.WithLogger(logging.Nop{}),
		// Credentials must outlast the request that they sign, and clocks differ.
		config.WithCredentialsCacheOptions(func(o *aws.CredentialsCacheOptions) { o.ExpiryWindow = time.Minute }))
	if err != nil {
		return nil, permanent{fmt.Errorf("%w; correct the AWS_ variables or the AWS configuration files", err)}
	}
	if s.http == nil {
		s.http = newHTTPClient(sdkTransport(cfg))
	}
	s.client = s3.NewFromConfig(cfg, func(o *s3.Options) {
		if s.endpoint != "" {
			o.BaseEndpoint = &s.endpoint
		}
		o.UsePathStyle = s.pathStyle
		o.Credentials = explainedCredentials{cfg.Credentials}
		o.HTTPClient = s.http
		// Many compatible stores lack the newer checksum headers. Uploads carry Content-MD5, which
		// all know, and what is read has checksums of its own.
		o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
		o.Retryer = retry.NewStandard(func(o *retry.StandardOptions) {
			o.Backoff = retry.BackoffDelayerFunc(func(attempt int, _ error) (time.Duration, error) { return backoff(attempt), nil })
			o.MaxAttempts, o.RateLimiter = callAttempts, ratelimit.None
			// Several compatible stores throttle with 429, under codes of their own.
			o.Retryables = append(o.Retryables, retry.RetryableHTTPStatusCode{Codes: map[int]struct{}{http.StatusTooManyRequests: {}}})
		})
	})
	return s.client, nil
}

// sdkTransport knows of AWS_CA_BUNDLE and proxies.
func sdkTransport(cfg aws.Config) *http.Transport {
	base, ok := cfg.HTTPClient.(*awshttp.BuildableClient)
	if !ok {
		base = awshttp.NewBuildableClient()
	}
	return base.GetTransport()
}

// forgetCredentials makes the next call read them again. The SDK renews a role's by itself, but reads a file only once.
func (s *s3Store) forgetCredentials() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.client = nil
}

type explainedCredentials struct{ chain aws.CredentialsProvider }

func (e explainedCredentials) Retrieve(ctx context.Context) (aws.Credentials, error) {
	limited, cancel := context.WithTimeout(ctx, credentialsTimeout)
	defer cancel()
	c, err := e.chain.Retrieve(limited)
	if err != nil && ctx.Err() == nil {
		err = permanent{fmt.Errorf("no AWS credentials (%w); set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, where Varve runs, or give the machine a role", redact.Error(err))}
	}
	return c, err
}

// s3Answer returns the HTTP status and error code in err, as far as it has them.
func s3Answer(err error) (status int, code string) {
	if response, ok := errors.AsType[*awshttp.ResponseError](err); ok {
		status = response.HTTPStatusCode()
	}
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		code = api.ErrorCode()
	}
	return status, code
}

// fail adds the remedy, where the answer shows one. Rights are the IAM actions that the call needs.
func (s *s3Store) fail(verb, name, rights string, err error) error {
	if err == nil {
		return nil
	}
	status, code := s3Answer(err)
	known, isKnown := errors.AsType[permanent](err)
	switch {
	case isKnown:
		err = known
	case code == "NoSuchKey":
		err = ErrNotFound
	case code == "NoSuchBucket":
		err = s.errNoBucket()
	case status == http.StatusMovedPermanently || status == http.StatusTemporaryRedirect || code == "AuthorizationHeaderMalformed":
		err = permanent{fmt.Errorf("%w; put region=%s in the store's URL", err, cmp.Or(bucketRegion(err), "REGION"))}
	case code == "InvalidAccessKeyId" || code == "SignatureDoesNotMatch" || code == "ExpiredToken" || code == "InvalidToken" || code == "TokenRefreshRequired":
		s.forgetCredentials()
		err = permanent{fmt.Errorf("%w; correct or renew the AWS credentials where Varve runs", err)}
	case code == "InvalidObjectState":
		err = permanent{fmt.Errorf("%w; restore the object from its archive class, and keep lifecycle rules from moving a store's objects there", err)}
	case code == "RequestTimeTooSkewed":
		err = permanent{fmt.Errorf("%w; set this machine's clock", err)}
	case status == http.StatusForbidden:
		err = permanent{fmt.Errorf("%w; allow Varve's credentials %s", err, rights)}
	case errors.Is(err, io.EOF): // a connection that was cut must not pass for the end of the data
		err = errors.New(err.Error())
	case errors.As(err, new(*net.DNSError)) && s.endpoint != "" && !s.pathStyle:
		err = fmt.Errorf("%w; if the endpoint's name is right, put path-style=true in the store's URL", err)
	}
	return fmt.Errorf("%s s3://%s/%s%s: %w", verb, s.bucket, s.prefix, name, redact.Error(err))
}

func bucketRegion(err error) string {
	if response, ok := errors.AsType[*awshttp.ResponseError](err); ok {
		return response.Response.Header.Get("X-Amz-Bucket-Region")
	}
	return ""
}

func (s *s3Store) key(name string) *string { return aws.String(s.prefix + name) }

// call makes one request in bounded time.
func call[In, Out any](ctx context.Context, s *s3Store, op func(*s3.Client, context.Context, In, ...func(*s3.Options)) (*Out, error), in In, options ...func(*s3.Options)) (*Out, error) {
	client, err := s.connect(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return op(client, ctx, in, options...)
}

func (s *s3Store) Get(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error) {
	body, err := s.get(ctx, name, offset, length)
	return body, s.fail("read", name, "s3:GetObject and s3:ListBucket", err)
}

func (s *s3Store) get(ctx context.Context, name string, offset, length int64) (io.ReadCloser, error) {
	if err := checkRange(name, offset, length); err != nil {
		return nil, err
	}
	client, err := s.connect(ctx)
	if err != nil {
		return nil, err
	}
	end := offset + length
	out, err := client.GetObject(ctx, &s3.GetObjectInput{Bucket: &s.bucket, Key: s.key(name), Range: aws.String(fmt.Sprintf("bytes=%d-%d", offset, end-1))})
	if status, _ := s3Answer(err); status == http.StatusRequestedRangeNotSatisfiable {
		return nil, errTooShort(end)
	} else if err != nil {
		return nil, err
	}
	// With no Content-Range, the answer is the whole object.
	first, last := int64(0), aws.ToInt64(out.ContentLength)-1
	if out.ContentRange != nil {
		_, err = fmt.Sscanf(*out.ContentRange, "bytes %d-%d/", &first, &last)
	}
	switch {
	case err == nil && first == offset && last == end-1:
		return out.Body, nil
	case err == nil && last < end-1 && (out.ContentRange != nil || out.ContentLength != nil):
		err = errTooShort(end)
	default:
		err = errRangeIgnored
	}
	_ = out.Body.Close()
	return nil, err
}

func (s *s3Store) Size(ctx context.Context, name string) (int64, error) {
	size, err := s.size(ctx, name)
	return size, s.fail("find", name, "s3:GetObject and s3:ListBucket", err)
}

func (s *s3Store) size(ctx context.Context, name string) (int64, error) {
	if err := checkName(name); err != nil {
		return 0, err
	}
	out, err := call(ctx, s, (*s3.Client).HeadObject, &s3.HeadObjectInput{Bucket: &s.bucket, Key: s.key(name)})
	if status, _ := s3Answer(err); status == http.StatusNotFound || status == http.StatusBadRequest || status == http.StatusForbidden {
		// The answer to HEAD has no body to say that the whole bucket is missing, or that a token has expired.
		_, listErr := call(ctx, s, (*s3.Client).ListObjectsV2, &s3.ListObjectsV2Input{Bucket: &s.bucket, Prefix: s.key(name), MaxKeys: aws.Int32(1)})
		if listErr != nil {
			err = listErr
		} else if status == http.StatusNotFound {
			err = ErrNotFound
		}
	}
	if err != nil {
		return 0, err
	}
	return aws.ToInt64(out.ContentLength), nil
}

func (s *s3Store) Delete(ctx context.Context, name string) error {
	err := checkName(name)
	if err == nil {
		// Uploads go first: one that is still running then cannot finish after the object has gone.
		err = s.abortUploads(ctx, name)
	}
	if err == nil {
		_, err = call(ctx, s, (*s3.Client).DeleteObject, &s3.DeleteObjectInput{Bucket: &s.bucket, Key: s.key(name)})
	}
	if _, code := s3Answer(err); code == "NoSuchKey" {
		return nil
	}
	return s.fail("delete", name, "s3:DeleteObject, s3:ListBucketMultipartUploads and s3:AbortMultipartUpload", err)
}

func (s *s3Store) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.http != nil {
		s.http.CloseIdleConnections()
	}
	return nil
}
