package pulsar

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/varve/varve/internal/census"
)

// A frame, with big-endian numbers:
//
//	u32        length of all that follows
//	u32        length of the command
//	Command
//
// A Send or a Delivery goes on:
//
//	0x0e01     then u32, the CRC32C of all that follows; old clients leave both out
//	u32        length of the envelope
//	Envelope
//	payload
const (
	// FramePadding is how much larger than the announced message size a frame may be.
	FramePadding = 10 << 10
	// MaxCommand is the size of the largest command that a client may send.
	MaxCommand = 1 << 20

	checksumMagic = 0x0e01
)

var (
	// ErrMalformed is wrapped by errors that say a frame cannot be read.
	ErrMalformed = errors.New("malformed frame")
	// ErrChecksum says that a frame's message was damaged on its way.
	ErrChecksum = errors.New("the message does not match its checksum")

	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	be         = binary.BigEndian
)

// ParseFrame parses a frame that lacks its first length. The command shares no memory with it. Its Body is nil if it is of an unknown kind.
func ParseFrame(frame []byte) (command *Command, rest []byte, _ error) {
	encoded, rest, ok := cutSized(frame)
	if !ok || len(encoded) > MaxCommand {
		return nil, nil, fmt.Errorf("%w: its command runs past its end, or is over %d bytes", ErrMalformed, MaxCommand)
	}
	command = &Command{}
	if census.Foreign(encoded, command) != nil || command.UnmarshalVT(encoded) != nil || command.Kind == nil {
		return nil, nil, fmt.Errorf("%w: its command is garbled, or lists too much", ErrMalformed)
	}
	return command, rest, nil
}

// ParseSent parses what follows a Send. It returns the envelope and the payload together, and the size of the first.
func ParseSent(rest []byte) (sent []byte, envelopeSize int, _ error) {
	if len(rest) >= 6 && be.Uint16(rest) == checksumMagic {
		if crc32.Checksum(rest[6:], castagnoli) != be.Uint32(rest[2:]) {
			return nil, 0, ErrChecksum
		}
		rest = rest[6:]
	}
	envelope, _, ok := cutSized(rest)
	if !ok {
		return nil, 0, fmt.Errorf("%w: its message's metadata runs past its end", ErrMalformed)
	}
	return rest[4:], len(envelope), nil
}

func cutSized(b []byte) (part, rest []byte, ok bool) {
	if len(b) < 4 || int64(be.Uint32(b)) > int64(len(b)-4) {
		return nil, nil, false
	}
	end := 4 + int(be.Uint32(b))
	return b[4:end], b[end:], true
}

// Body is any one of a Command's bodies.
type Body interface {
	isCommand_Body
	SizeVT() int
	MarshalToSizedBufferVT([]byte) (int, error)
}

// AppendFrame appends a frame with a command alone.
func AppendFrame(dst []byte, body Body) []byte { return appendCommand(dst, body, 0) }

// AppendHead appends all of a frame with a message that comes before its envelope and payload.
func AppendHead(dst []byte, body Body, envelope, payload []byte) []byte {
	const head = 2 + 4 + 4
	dst = be.AppendUint16(appendCommand(dst, body, head+len(envelope)+len(payload)), checksumMagic)
	at := len(dst)
	dst = be.AppendUint32(append(dst, 0, 0, 0, 0), uint32(len(envelope)))
	sum := crc32.Update(crc32.Checksum(dst[at+4:], castagnoli), castagnoli, envelope)
	be.PutUint32(dst[at:], crc32.Update(sum, castagnoli, payload))
	return dst
}

func appendCommand(dst []byte, body Body, following int) []byte {
	const kindTag, kindSize = 0x08, 2 // every kind is below 128
	size := body.SizeVT()
	dst = be.AppendUint32(be.AppendUint32(dst, uint32(4+kindSize+size+following)), uint32(kindSize+size))
	dst = append(append(dst, kindTag, 0), make([]byte, size)...)
	encoded := dst[len(dst)-size:]
	_, _ = body.MarshalToSizedBufferVT(encoded) // fails for no message here
	kind, _, _ := protowire.ConsumeTag(encoded)
	dst[len(dst)-size-1] = byte(kind)
	return dst
}
