// Package java fetches the jars of a peer with Maven, and runs their classes.
package java

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"

	"github.com/varve/varve/bench/peers/internal/system"
	"github.com/varve/varve/internal/bench/launch"
	"github.com/varve/varve/internal/child"
)

const oldest = 17

// Jars is a folder of jars, and the Java that runs them.
type Jars struct {
	Dir string
	// Java is the runtime's version.
	Java system.Version
}

// Fetch returns the jars that a pom depends on. They are kept in the user's cache folder,
// under name and the pom's hash, so Maven is needed only the first time.
func Fetch(ctx context.Context, name string, pom []byte) (Jars, error) {
	version, err := runtimeVersion(ctx)
	if err != nil {
		return Jars{}, fmt.Errorf("%w: put Java %d or later on the PATH, or leave %s out of -systems", err, oldest, name)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return Jars{}, fmt.Errorf("there is no folder for the jars of %s: %w", name, err)
	}
	sum := sha256.Sum256(pom)
	home := filepath.Join(cache, "varve-peers", fmt.Sprintf("%s-%x", name, sum[:6]))
	jars := Jars{Dir: filepath.Join(home, "jars"), Java: system.Version{Part: "java", Version: version}}
	if _, err := os.Stat(jars.Dir); err == nil {
		return jars, nil
	}
	if _, err := exec.LookPath("mvn"); err != nil {
		return Jars{}, fmt.Errorf("%w: install Maven, which fetches %s, or leave that out of -systems", err, name)
	}
	return jars, download(ctx, pom, jars.Dir)
}

// download makes dir appear whole or not at all.
func download(ctx context.Context, pom []byte, dir string) error {
	if err := os.MkdirAll(filepath.Dir(dir), 0o700); err != nil {
		return err
	}
	work, err := os.MkdirTemp(filepath.Dir(dir), "fetching-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(work) }()
	file, jars := filepath.Join(work, "pom.xml"), filepath.Join(work, "jars")
	if err := os.WriteFile(file, pom, 0o600); err != nil {
		return err
	}
	out, err := child.Command(ctx, "mvn", "--batch-mode", "--quiet", "--file", file,
		"dependency:copy-dependencies", "-DincludeScope=runtime", "-DoutputDirectory="+jars).CombinedOutput()
	if err != nil {
		return fmt.Errorf("mvn could not fetch the jars (%w); check that it reaches Maven Central. It says:\n%s", err, out[:min(len(out), 2000)])
	}
	return os.Rename(jars, dir)
}

var versionLine = regexp.MustCompile(`version "((\d+)[^"]*)"`)

func runtimeVersion(ctx context.Context) (string, error) {
	out, err := child.Command(ctx, "java", "-version").CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("cannot run java: %w", err)
	}
	match := versionLine.FindStringSubmatch(string(out))
	if match == nil {
		return "", fmt.Errorf("java -version says %q", out)
	}
	if major, _ := strconv.Atoi(match[2]); major < oldest {
		return "", fmt.Errorf("java has version %s", match[1])
	}
	return match[1], nil
}

func (j Jars) arguments(options []string, class string, args []string) []string {
	return slices.Concat(options, []string{"-cp", filepath.Join(j.Dir, "*"), class}, args)
}

// Start starts a class as a server of the group, with options for the JVM. It does not wait for it to be ready.
func (j Jars) Start(g *launch.Group, name string, options []string, class string, args ...string) (*launch.Process, error) {
	return g.Start(name, "java", j.arguments(options, class, args)...)
}

// Run runs a class to its end, and returns all that it has printed.
func (j Jars) Run(ctx context.Context, options []string, class string, args ...string) (string, error) {
	out, err := child.Command(ctx, "java", j.arguments(options, class, args)...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%s: %w; its output ends:\n%s", class, err, out[max(len(out)-2000, 0):])
	}
	return string(out), nil
}
