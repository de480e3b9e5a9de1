package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/varvetest"
)

func TestRun(t *testing.T) {
	cluster := varvetest.Start(t, varvetest.Config{})
	var out strings.Builder
	require.NoError(t, run(t.Context(), cluster.Addr(), &out))
	require.Regexp(t, `^0:\d+:0:0 en hello\n\S+ sv hej\n\S+ fi moi\n$`, out.String())
}
