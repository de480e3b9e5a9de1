package rpc

import (
	"errors"
	"io"

	"google.golang.org/grpc"
)

// Relay hands each response of a stream to use, until either fails or the stream ends.
func Relay[T any](stream grpc.ServerStreamingClient[T], use func(*T) error) error {
	for {
		resp, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = use(resp)
		}
		if err != nil {
			return err
		}
	}
}
