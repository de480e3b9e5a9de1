// Command hello writes a few messages to a topic and reads them back.
// Start `varve standalone`, then run `go run ./examples/hello`.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/varve/varve/client"
)

func main() {
	server := flag.String("server", "127.0.0.1:6660", "address of a broker")
	flag.Parse()
	if err := run(context.Background(), *server, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, server string, out io.Writer) error {
	c, err := client.New(client.Config{Servers: []string{server}})
	if err != nil {
		return err
	}
	defer c.Close()
	if err := write(ctx, c); err != nil {
		return err
	}

	reader, err := c.NewReader(ctx, "greetings", client.ReaderConfig{})
	if err != nil {
		return err
	}
	defer reader.Close()
	for m, err := range reader.Messages(ctx) {
		if err != nil {
			return err
		}
		if _, err := fmt.Fprintf(out, "%v %s %s\n", m.ID, m.Key, m.Value); err != nil {
			return err
		}
	}
	return nil
}

func write(ctx context.Context, c *client.Client) error {
	producer, err := c.NewProducer(ctx, "greetings", client.ProducerConfig{})
	if err != nil {
		return err
	}
	for _, m := range []client.Message{
		{Key: "en", Value: []byte("hello")},
		{Key: "sv", Value: []byte("hej")},
		{Key: "fi", Value: []byte("moi")},
	} {
		if err := producer.SendAsync(ctx, m, nil); err != nil {
			return err
		}
	}
	// Close returns nil only once every message is durable.
	return producer.Close(ctx)
}
