package restapi_test

import (
	"os"
	"testing"

	"github.com/varve/varve/internal/suite"
)

func TestMain(m *testing.M) { os.Exit(suite.Run(m)) }
