package broker_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"github.com/varve/varve/bookie"
	"github.com/varve/varve/broker"
	"github.com/varve/varve/client"
	"github.com/varve/varve/metastore"
	"github.com/varve/varve/server"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A program that has listeners of its own starts each role itself.
func ExampleStart() {
	ctx, dir := context.Background(), must(os.MkdirTemp("", "varve-example-"))
	defer func() { _ = os.RemoveAll(dir) }()
	etcd := must(server.Start(ctx, server.Config{Roles: []server.Role{server.Meta}, Data: dir, MetaListen: "127.0.0.1:0"})) // or any other
	defer etcd.Close()

	meta := must(metastore.Open(ctx, metastore.Config{Addrs: []string{etcd.MetaAddr()}}))
	defer meta.Close()
	storage := must(bookie.Start(ctx, bookie.Config{Meta: meta, Listener: must(net.Listen("tcp", "127.0.0.1:0")), Dir: filepath.Join(dir, "disk")}))
	defer storage.Close()
	b := must(broker.Start(ctx, broker.Config{Meta: meta, Listener: must(net.Listen("tcp", "127.0.0.1:0")), SingleCopy: true}))
	defer b.Close()

	c := must(client.New(client.Config{Servers: []string{b.Addr()}}))
	defer c.Close()
	id := must(must(c.NewProducer(ctx, "greetings", client.ProducerConfig{})).Send(ctx, client.Message{Value: []byte("hello")}))
	fmt.Println("stored as entry", id.Entry)
	// Output: stored as entry 0
}
