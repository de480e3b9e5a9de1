package offload_test

import (
	"archive/zip"
	"context"
	"fmt"
	"io/fs"
	"os"

	"github.com/varve/varve/offload"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// sampleStore stands in for a bucket that a cluster has offloaded to.
func sampleStore() (url string, remove func()) {
	dir, err := os.MkdirTemp("", "varve-example-")
	check(err)
	sample, err := zip.OpenReader("../test/release/testdata/format-1.zip")
	check(err)
	defer sample.Close()
	store, err := fs.Sub(sample, "store")
	check(err)
	check(os.CopyFS(dir, store))
	return "file://" + dir, func() { check(os.RemoveAll(dir)) }
}

func ExampleOpenHistory() {
	url, remove := sampleStore()
	defer remove()

	ctx := context.Background()
	history, err := offload.OpenHistory(ctx, url, offload.HistoryConfig{})
	check(err)
	defer history.Close()
	for m, err := range history.Read(ctx, "acme/shop/folded", 0, offload.Range{}) {
		check(err)
		if fmt.Printf("%s", m.Value); m.Key == "key-2" {
			break
		}
	}
	// Output:
	// message 0 of acme/shop/folded
	// message 1 of acme/shop/folded
	// message 2 of acme/shop/folded
}
