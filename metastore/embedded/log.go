package embedded

import (
	"log/slog"
	"sync/atomic"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// logBridge passes etcd's errors on to slog, except those that etcd logs for a clean close.
type logBridge struct {
	to      *slog.Logger
	closing atomic.Bool
}

func (b *logBridge) logger() *zap.Logger {
	encoder := zapcore.NewConsoleEncoder(zapcore.EncoderConfig{MessageKey: "msg", SkipLineEnding: true, ConsoleSeparator: " "})
	return zap.New(zapcore.NewCore(encoder, zapcore.AddSync(b), zap.ErrorLevel))
}

func (b *logBridge) Write(line []byte) (int, error) {
	if !b.closing.Load() {
		b.to.Error("etcd: " + string(line))
	}
	return len(line), nil
}
