package settings

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"
)

func apply(t *testing.T, file string, env map[string]string, args ...string) (*pflag.FlagSet, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "varve.yaml")
	require.NoError(t, os.WriteFile(path, []byte(file), 0o600))
	flags := pflag.NewFlagSet("test", pflag.ContinueOnError)
	flags.String(ConfigFlag, path, "")
	flags.String("data", "default", "")
	flags.Int("max-size", 0, "")
	flags.StringSlice("meta", []string{"default"}, "")
	flags.StringToString("peers", nil, "")
	require.NoError(t, flags.Parse(args))
	known := map[string]bool{"elsewhere": true}
	flags.VisitAll(func(f *pflag.Flag) { known[f.Name] = true })
	return flags, Apply(flags, known, func(name string) string { return env[name] })
}

func TestFlagBeatsEnvironmentBeatsFile(t *testing.T) {
	flags, err := apply(t, "data: file\nmax-size: 1\nmeta: [a, b]\npeers: {m: x}\nelsewhere: 1\n",
		map[string]string{"VARVE_DATA": "env", "VARVE_MAX_SIZE": "2", "VARVE_META": ""}, "--data", "flag")
	require.NoError(t, err)
	for name, want := range map[string]string{"data": "flag", "max-size": "2", "meta": "[a,b]", "peers": "[m=x]"} {
		require.Equal(t, want, flags.Lookup(name).Value.String())
	}
}

func TestFilesAsEditorsSaveThem(t *testing.T) {
	for file, want := range map[string]string{
		"": "default", "# nothing\n": "default", "---\n": "default",
		"\ufeffdata: x\r\nmeta:\r\n  - a\r\n": "x", "max-size: 1\n---\ndata: 007\n": "007",
	} {
		flags, err := apply(t, file, nil)
		require.NoError(t, err, file)
		require.Equal(t, want, flags.Lookup("data").Value.String(), file)
	}
}

func TestFaultsAreNamedWithTheirPlace(t *testing.T) {
	for file, want := range map[string]string{
		"data: x\ndta: y\n":  `varve.yaml:2: unknown key "dta"`,
		"max_size: 1\n":      `write it as "max-size"`,
		"config: other\n":    `unknown key "config"`,
		"data: x\ndata: y\n": "already set on line 1",
		"max-size: many\n":   `varve.yaml:1: invalid argument "many"`,
		"data:\n":            `give "data" a value`,
		"meta: [[a]]\n":      `give "meta" a value`,
		"data=x\n":           `"flag-name: value"`,
		"data: [x\n":         "varve.yaml: yaml:",
	} {
		_, err := apply(t, file, nil)
		require.ErrorContains(t, err, want)
	}
	_, err := apply(t, "", map[string]string{"VARVE_MAX_SIZE": "many"})
	require.ErrorContains(t, err, `VARVE_MAX_SIZE: invalid argument "many"`)
}
