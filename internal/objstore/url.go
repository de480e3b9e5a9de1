package objstore

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
)

const urlForms = "write it as file:///dir, s3://bucket/prefix, gs://bucket/prefix or hdfs://namenode:port/dir"

// maxBucketPrefix leaves room in a key of 1,024 bytes for the longest object name.
const maxBucketPrefix = 256

var (
	bucketPattern = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{1,253}[A-Za-z0-9]$`)
	})
	regionPattern    = regexp.MustCompile(`^[A-Za-z0-9_-]{1,63}$`)
	secretPattern    = regexp.MustCompile(`(?i)key|secret|token|pass|credential|signature`)
	parameterPattern = regexp.MustCompile(`^[A-Za-z_-]{1,20}$`)

	errCredentialsInURL = errors.New("it holds credentials: take them out, and give them to the brokers through the environment, a credentials file or a role")
)

// openURL quotes no part of a bad URL that could be a secret.
func openURL(raw string) (Store, error) {
	// A secret may hold a slash, which hides it from the parser. Only a folder's path has a use for "@".
	if strings.Contains(raw, "@") && !strings.HasPrefix(raw, "file:///") {
		return nil, errCredentialsInURL
	}
	raw, nameNodes := cutNameNodes(raw)
	u, err := url.Parse(raw)
	switch {
	case err != nil:
		return nil, errors.New("it cannot be parsed: " + urlForms)
	case u.Scheme == "" || u.Opaque != "":
		return nil, errors.New("it does not start with a scheme and \"://\": " + urlForms)
	case strings.Contains(raw, "#"):
		return nil, errors.New(`it holds "#": write that as %23`)
	case u.Scheme == "file":
		return openFolder(u)
	case u.Scheme == "s3":
		return openS3(u)
	case u.Scheme == "gs":
		return openGCS(u)
	case u.Scheme == "hdfs":
		return openHDFS(nameNodes, u)
	}
	return nil, fmt.Errorf("there is no driver for %q: %s", u.Scheme, urlForms)
}

// bucketLocation is what the URLs of S3 and GCS have in common.
type bucketLocation struct {
	bucket   string
	prefix   string // empty, or with a slash at its end
	endpoint string
}

func (l *bucketLocation) parse(u *url.URL) error {
	if !bucketPattern().MatchString(u.Host) {
		return fmt.Errorf("a bucket's name must follow %[1]s://, and a server's address goes in a parameter, as in %[1]s://bucket?endpoint=http://host:9000", u.Scheme)
	}
	l.bucket = u.Host
	if prefix := strings.Trim(u.Path, "/"); prefix != "" {
		if len(prefix) > maxBucketPrefix || checkName(prefix) != nil {
			return fmt.Errorf("the prefix may have %d bytes, in parts of 1 to %d with no colon and no dot first", maxBucketPrefix, maxNamePart)
		}
		l.prefix = prefix + "/"
	}
	return nil
}

func (l *bucketLocation) setEndpoint(value string) error {
	if strings.Contains(value, "@") {
		return errCredentialsInURL
	}
	u, err := url.Parse(value)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.RawQuery != "" || u.Fragment != "" {
		return errors.New("write the endpoint as https://host[:port] or http://host[:port]")
	}
	l.endpoint = value
	return nil
}

func (l *bucketLocation) errNoBucket() error {
	return permanent{fmt.Errorf("there is no bucket %s; create it, or correct the store's URL", l.bucket)}
}

// parameters has a function for each parameter that a driver takes, to check and keep its value.
type parameters map[string]func(value string) error

func (p parameters) parse(u *url.URL) error {
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return errors.New("its parameters cannot be parsed: write them as ?name=value&name=value")
	}
	known := u.Scheme + ":// takes " + strings.Join(slices.Sorted(maps.Keys(p)), ", ")
	for _, key := range slices.Sorted(maps.Keys(query)) {
		switch {
		case p[key] != nil && len(query[key]) > 1:
			return fmt.Errorf("it has the parameter %q more than once: keep one", key)
		case p[key] != nil:
			if err := p[key](query.Get(key)); err != nil {
				return err
			}
		case secretPattern.MatchString(key):
			return errCredentialsInURL
		case parameterPattern.MatchString(key):
			return fmt.Errorf("unknown parameter %q: %s", key, known)
		default:
			return errors.New("unknown parameter: " + known)
		}
	}
	return nil
}

func boolParameter(name string, to *bool) func(string) error {
	return func(value string) (err error) {
		if *to, err = strconv.ParseBool(value); err != nil {
			return fmt.Errorf("write %[1]s=true or %[1]s=false", name)
		}
		return nil
	}
}

func matchingParameter(pattern *regexp.Regexp, to *string, remedy string) func(string) error {
	return func(value string) error {
		if !pattern.MatchString(value) {
			return errors.New(remedy)
		}
		*to = value
		return nil
	}
}
