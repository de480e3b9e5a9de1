package release

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/promise"
)

const module = "github.com/varve/varve/"

// notPromised matches what nobody can import, and the generated code, which `buf breaking` sees to.
var notPromised = regexp.MustCompile(`/(internal|test|proto)(/|$)`)

func TestPromisedGoAPI(t *testing.T) {
	t.Parallel()
	var public, lines []string
	for _, path := range goList(t, "-f", `{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}`, module+"...") {
		if !notPromised.MatchString(path) {
			public = append(public, path)
		}
	}
	compiled := map[string]string{}
	for _, line := range goList(t, append([]string{"-export", "-f", "{{.ImportPath}}={{.Export}}"}, public...)...) {
		path, file, _ := strings.Cut(line, "=")
		compiled[path] = file
	}
	packages := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(compiled[path]) })
	for _, path := range public {
		pkg, err := packages.Import(path)
		require.NoError(t, err)
		for _, line := range (surface{pkg}).lines() {
			require.NotContains(t, line, "internal/", "a public signature names what users cannot import")
			lines = append(lines, strings.TrimPrefix(path, module)+": "+line)
		}
	}
	promise.Keep(t, "../../api/go.txt", lines)
}

func goList(t *testing.T, args ...string) []string {
	cmd := exec.CommandContext(t.Context(), "go", append([]string{"list"}, args...)...)
	cmd.Stderr = t.Output()
	out, err := cmd.Output()
	require.NoError(t, err)
	return strings.FieldsFunc(string(out), func(r rune) bool { return r == '\n' })
}

// surface describes a package in lines, such that any change which can stop a program from compiling
// removes one. The exception is a new field, which breaks only a literal without keys.
type surface struct{ *types.Package }

func (s surface) lines() (lines []string) {
	for _, name := range s.Scope().Names() {
		if !token.IsExported(name) {
			continue
		}
		switch o := s.Scope().Lookup(name).(type) {
		case *types.Const:
			lines = append(lines, fmt.Sprintf("const %s %s = %s", name, s.describe(o.Type()), o.Val()))
		case *types.Var:
			lines = append(lines, fmt.Sprintf("var %s %s", name, s.describe(o.Type())))
		case *types.Func:
			lines = append(lines, "func "+name+s.signature(o.Signature()))
		case *types.TypeName:
			lines = append(lines, s.typeLines(o)...)
		}
	}
	return lines
}

func (s surface) typeLines(o *types.TypeName) (lines []string) {
	name, t := o.Name(), o.Type()
	if o.IsAlias() {
		return []string{fmt.Sprintf("type %s = %s", name, s.describe(types.Unalias(t)))}
	}
	switch u := t.Underlying().(type) {
	case *types.Interface: // in one line, since a new method breaks those who implement it
		var methods []string
		for m := range u.Methods() {
			methods = append(methods, m.Name()+s.signature(m.Signature()))
		}
		return []string{fmt.Sprintf("type %s interface { %s }", name, strings.Join(methods, "; "))}
	case *types.Struct:
		lines = s.fieldLines(name, u)
		// One without fields is a handle, which is used by its address. A configuration may gain fields of any type.
		if len(lines) > 0 && types.Comparable(t) && !strings.HasSuffix(name, "Config") {
			lines = append(lines, "type "+name+" is comparable")
		}
		lines = append(lines, "type "+name+" struct")
	default:
		lines = append(lines, fmt.Sprintf("type %s %s", name, s.describe(u)))
	}
	for _, receiver := range []types.Type{t, types.NewPointer(t)} {
		for m := range types.NewMethodSet(receiver).Methods() {
			if m.Obj().Exported() {
				lines = append(lines, fmt.Sprintf("method (%s) %s%s", s.describe(receiver), m.Obj().Name(), s.signature(m.Type().(*types.Signature))))
			}
		}
	}
	return lines
}

func (s surface) fieldLines(owner string, t *types.Struct) (lines []string) {
	for f := range t.Fields() {
		if f.Exported() {
			lines = append(lines, fmt.Sprintf("field %s.%s %s", owner, f.Name(), s.describe(f.Type())))
		}
		if inner, ok := f.Type().Underlying().(*types.Struct); ok && f.Embedded() {
			lines = append(lines, s.fieldLines(owner, inner)...)
		}
	}
	return lines
}

func (s surface) describe(t types.Type) string {
	if f, ok := t.(*types.Signature); ok {
		return "func" + s.signature(f)
	}
	return types.TypeString(t, func(p *types.Package) string {
		if p == s.Package {
			return ""
		}
		return strings.TrimPrefix(p.Path(), module)
	})
}

// signature leaves out the names of parameters and results, which are free to change.
func (s surface) signature(f *types.Signature) string {
	list := func(vars *types.Tuple) (all []string) {
		for v := range vars.Variables() {
			all = append(all, s.describe(v.Type()))
		}
		return all
	}
	params, results := list(f.Params()), list(f.Results())
	if last := len(params) - 1; f.Variadic() {
		params[last] = "..." + strings.TrimPrefix(params[last], "[]")
	}
	if len(results) == 0 {
		return "(" + strings.Join(params, ", ") + ")"
	}
	return "(" + strings.Join(params, ", ") + ") (" + strings.Join(results, ", ") + ")"
}
