package objstore

import "net/url"

// s3Location is what an s3:// URL says.
type s3Location struct {
	bucketLocation
	region    string
	pathStyle bool
}

func openS3(u *url.URL) (Store, error) {
	s := new(s3Store)
	if err := s.parse(u); err != nil {
		return nil, err
	}
	return s, parameters{
		"endpoint":   s.setEndpoint,
		"region":     matchingParameter(regionPattern, &s.region, "write the region as a name such as eu-west-1"),
		"path-style": boolParameter("path-style", &s.pathStyle),
	}.parse(u)
}
