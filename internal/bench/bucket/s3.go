package bucket

import (
	"encoding/xml"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/varve/varve/internal/nap"
)

const pageLength = 1000

type listing struct {
	XMLName               xml.Name `xml:"ListBucketResult"`
	IsTruncated           bool
	NextContinuationToken string `xml:",omitempty"`
	Contents              []listedObject
	CommonPrefixes        []listedFolder
}

type listedObject struct {
	Key  string
	Size int64
}

type listedFolder struct{ Prefix string }

func refuse(w http.ResponseWriter, status int, code string) {
	w.WriteHeader(status)
	fmt.Fprintf(w, "<Error><Code>%s</Code></Error>", code)
}

func (b *Bucket) serve(w http.ResponseWriter, r *http.Request) {
	bucket, name, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
	counted := r.Method == http.MethodGet && strings.Contains(name, b.counted)
	if counted {
		b.gets.Add(1)
		b.serving.Add(1)
		defer b.serving.Add(-1)
	}
	shape, query := *b.shape.Load(), r.URL.Query()
	if nap.For(r.Context(), shape.Latency) != nil {
		return
	}
	switch {
	case bucket != bucketName:
		refuse(w, http.StatusNotFound, "NoSuchBucket")
	case name == "" && query.Has("uploads"): // they go with the bucket, so none needs sweeping
		fmt.Fprint(w, "<ListMultipartUploadsResult/>")
	case name == "":
		most, err := strconv.Atoi(query.Get("max-keys"))
		if err != nil || most < 0 || most > pageLength {
			most = pageLength
		}
		_ = xml.NewEncoder(w).Encode(b.list(query.Get("prefix"), query.Get("delimiter"), query.Get("continuation-token"), most)) // the client has gone
	case r.Method == http.MethodGet || r.Method == http.MethodHead:
		if part := b.describe(w, r, name); r.Method == http.MethodGet {
			b.send(r.Context(), w, part, shape.Rate, counted)
		}
	default:
		b.change(w, r, name, query)
	}
}

// describe writes the header of an answer about an object, and returns its body.
func (b *Bucket) describe(w http.ResponseWriter, r *http.Request, name string) object {
	o, ok := b.find(name)
	if !ok {
		refuse(w, http.StatusNotFound, "NoSuchKey")
		return nil
	}
	size, status := o.size(), http.StatusOK
	if wanted := r.Header.Get("Range"); wanted != "" {
		var first, last int64
		if _, err := fmt.Sscanf(wanted, "bytes=%d-%d", &first, &last); err != nil || first < 0 || first > min(last, size-1) {
			refuse(w, http.StatusRequestedRangeNotSatisfiable, "InvalidRange")
			return nil
		}
		last = min(last, size-1)
		w.Header().Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", first, last, size))
		o, status = o.slice(first, last-first+1), http.StatusPartialContent
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Length", strconv.FormatInt(o.size(), 10))
	w.WriteHeader(status)
	return o
}

// change serves the calls that write or delete, whole or in parts.
func (b *Bucket) change(w http.ResponseWriter, r *http.Request, name string, query url.Values) {
	body := appender{bucket: b}
	if _, err := io.Copy(&body, r.Body); err != nil {
		refuse(w, http.StatusInternalServerError, "InternalError")
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	id := query.Get("uploadId")
	switch parts := b.uploads[id]; {
	case query.Has("uploads"):
		b.begun++
		b.uploads[strconv.Itoa(b.begun)] = map[int]object{}
		fmt.Fprintf(w, "<InitiateMultipartUploadResult><UploadId>%d</UploadId></InitiateMultipartUploadResult>", b.begun)
	case id == "" && r.Method == http.MethodPut:
		b.objects[name], b.names = body.object, nil
	case id == "" && r.Method == http.MethodDelete:
		delete(b.objects, name)
		b.names = nil
	case parts == nil:
		refuse(w, http.StatusNotFound, "NoSuchUpload")
	case r.Method == http.MethodPut:
		number, _ := strconv.Atoi(query.Get("partNumber"))
		parts[number] = body.object
		w.Header().Set("ETag", `"part"`)
	case r.Method == http.MethodPost:
		var whole object
		for _, number := range slices.Sorted(maps.Keys(parts)) {
			whole = append(whole, parts[number]...)
		}
		b.objects[name], b.names = whole, nil
		delete(b.uploads, id)
		fmt.Fprint(w, "<CompleteMultipartUploadResult/>")
	default:
		delete(b.uploads, id)
	}
}
