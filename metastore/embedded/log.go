package embedded

import (
	"bytes"
	"log/slog"
	"sync/atomic"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// logBridge passes etcd's errors on to slog, except those that mean nothing is wrong.
type logBridge struct {
	to      *slog.Logger
	closing atomic.Bool
}

func (b *logBridge) logger() *zap.Logger {
	encoder := zapcore.NewConsoleEncoder(zapcore.EncoderConfig{MessageKey: "msg", SkipLineEnding: true, ConsoleSeparator: " "})
	return zap.New(zapcore.NewCore(encoder, zapcore.AddSync(b), zap.ErrorLevel))
}

func (b *logBridge) Write(line []byte) (int, error) {
	// A new member logs this until its first entry is stored, and then succeeds.
	early := bytes.Contains(line, []byte("missing term information"))
	if !early && !b.closing.Load() {
		b.to.Error("etcd: " + string(line))
	}
	return len(line), nil
}
