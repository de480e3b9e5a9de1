// Command varve runs Varve's servers, and is the client for them.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

func main() {
	// A closed pipe becomes a write error, which each command treats as it sees fit.
	signal.Ignore(syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal asks for an orderly end; a second one ends the process.
	context.AfterFunc(ctx, stop)
	os.Exit(execute(ctx, newRoot(), os.Args[1:]))
}
