package embedded

import (
	"bytes"
	"log/slog"
	"regexp"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"golang.org/x/time/rate"
)

// logBridge passes etcd's errors on to slog, except those that mean nothing is wrong.
type logBridge struct {
	to      *slog.Logger
	closing atomic.Bool
	// etcd warns at each attempt, by a peer or by a stranger.
	callers, peers rate.Sometimes
}

func newLogBridge(to *slog.Logger) *logBridge {
	return &logBridge{to: to, callers: rate.Sometimes{Interval: 10 * time.Second}, peers: rate.Sometimes{Interval: 10 * time.Second}}
}

func (b *logBridge) logger() *zap.Logger {
	encoder := zapcore.NewConsoleEncoder(zapcore.EncoderConfig{MessageKey: "msg", SkipLineEnding: true, ConsoleSeparator: " "})
	warnings := zap.LevelEnablerFunc(func(level zapcore.Level) bool { return level == zap.WarnLevel })
	return zap.New(zapcore.NewTee(
		zapcore.NewCore(encoder, zapcore.AddSync(b), zap.ErrorLevel),
		zapcore.NewCore(encoder, zapcore.AddSync(handshakes{b}), warnings)))
}

// handshakes passes on, of etcd's warnings, those that say why TLS between members fails.
type handshakes struct{ *logBridge }

var handshakeFailure = regexp.MustCompile(`"error": "[^"]*(tls: |x509: |client certificate authentication failed|HTTP response to HTTPS)`)

func (h handshakes) Write(line []byte) (int, error) {
	if !h.closing.Load() && handshakeFailure.Match(line) {
		sometimes := &h.peers
		if bytes.HasPrefix(line, []byte("rejected connection")) {
			sometimes = &h.callers
		}
		sometimes.Do(func() {
			h.to.Warn("etcd: "+string(line), "remedy",
				"give every member --tls-cert, --tls-key and --tls-ca: a node's certificate from one CA, not expired, for its host in --meta-peers")
		})
	}
	return len(line), nil
}

func (b *logBridge) Write(line []byte) (int, error) {
	// A new member logs this until its first entry is stored, and then succeeds.
	early := bytes.Contains(line, []byte("missing term information"))
	if !early && !b.closing.Load() {
		b.to.Error("etcd: " + string(line))
	}
	return len(line), nil
}
