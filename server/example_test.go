package server_test

import (
	"context"
	"fmt"
	"os"

	"github.com/varve/varve/client"
	"github.com/varve/varve/server"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func ExampleStartStandalone() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "varve-example-")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()

	s, err := server.StartStandalone(ctx, server.StandaloneConfig{
		Config:  server.Config{Data: dir, Listen: "127.0.0.1:0", HTTPListen: server.Off},
		Bookies: 3,
	})
	check(err)
	defer s.Close()

	c, err := client.New(client.Config{Servers: []string{s.Addr()}})
	check(err)
	defer c.Close()
	producer, err := c.NewProducer(ctx, "greetings", client.ProducerConfig{})
	check(err)
	id, err := producer.Send(ctx, client.Message{Value: []byte("hello")})
	check(err)
	fmt.Println("stored as entry", id.Entry, "on", len(s.BookieAddrs()), "bookies")
	// Output: stored as entry 0 on 3 bookies
}
