package server_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/varve/varve/internal/token"
	"github.com/varve/varve/server"
)

var topicLink = regexp.MustCompile(`<a href="topic\?name=[^"]*">([^<]*)</a>`)

func topicsOn(page string) (topics []string) {
	for _, match := range topicLink.FindAllStringSubmatch(page, -1) {
		topics = append(topics, match[1])
	}
	return topics
}

func TestTheConsoleShowsEachRoleWhatItMayView(t *testing.T) {
	t.Parallel()
	key := filepath.Join(t.TempDir(), "key")
	require.NoError(t, token.Generate(key, token.HMAC))
	tokenOf := func(role string) string {
		signed, err := token.Sign(key, token.Claims{Role: role})
		require.NoError(t, err)
		return signed
	}
	basic := func(password string) string {
		return "Basic " + base64.StdEncoding.EncodeToString([]byte("anybody:"+password))
	}
	s, send := browseServer(t, server.Config{TokenKeys: []string{key}, Superusers: []string{"root"}}, "http", &http.Transport{})
	for _, r := range [][2]string{
		{"tenants/acme", `{"adminRoles":["alice"],"allowedClusters":["standalone"]}`}, {"namespaces/acme/shop"},
		{"persistent/acme/shop/orders"}, {"persistent/public/default/other"},
	} {
		code, text := send("PUT", "/admin/v2/"+r[0], r[1], "Authorization", "Bearer "+tokenOf("root"), "Content-Type", "application/json")
		require.Equal(t, http.StatusNoContent, code, text)
	}
	get := func(role, path string) (int, string) {
		return send("GET", path, "", "Authorization", basic(tokenOf(role)))
	}

	require.Contains(t, s.ConsoleRoutes(), "/console/assets/console.js")
	for _, path := range s.ConsoleRoutes() {
		path += "?name=acme/shop/orders"
		for _, credentials := range []string{"", basic(""), basic(tokenOf("root") + "x"), "Bearer x"} {
			code, _ := send("GET", path, "", "Authorization", credentials)
			assert.Equal(t, http.StatusUnauthorized, code, path)
		}
		code, _ := get("alice", path)
		assert.Contains(t, []int{http.StatusOK, http.StatusFound}, code, path)
		_, text := get("rival", path)
		assert.Empty(t, topicsOn(text), path)
		code, _ = send("POST", path, "", "Authorization", basic(tokenOf("root")))
		assert.Equal(t, http.StatusMethodNotAllowed, code, path)
	}

	_, text := get("root", "/console/")
	assert.Equal(t, []string{"acme/shop/orders", "public/default/other"}, topicsOn(text))
	assert.Contains(t, text, s.BookieAddrs()[0])
	_, text = get("alice", "/console/")
	assert.Equal(t, []string{"acme/shop/orders"}, topicsOn(text))
	assert.NotContains(t, text, s.BookieAddrs()[0])
	for topic, want := range map[string]int{"other": http.StatusForbidden, "missing": http.StatusForbidden, "acme/shop/missing": http.StatusNotFound, "a/b": http.StatusBadRequest} {
		code, _ := get("alice", "/console/topic?name="+topic)
		assert.Equal(t, want, code, topic)
	}
	// A browser sends the password unasked, so it must open nothing that makes changes.
	code, _ := get("root", "/admin/v2/tenants")
	assert.Equal(t, http.StatusUnauthorized, code)
}

func TestOtherSitesCanOnlyLinkToTheConsole(t *testing.T) {
	t.Parallel()
	send := browse(t, server.Config{}, "http", &http.Transport{})
	for want, cases := range map[int][][]string{
		http.StatusOK: {{}, {"Sec-Fetch-Site", "same-origin", "Sec-Fetch-Dest", "empty"}, {"Sec-Fetch-Site", "cross-site", "Sec-Fetch-Dest", "document"}},
		http.StatusForbidden: {
			{"Host", "page.test:8080"}, {"Sec-Fetch-Site", "cross-site", "Sec-Fetch-Dest", "iframe"}, {"Sec-Fetch-Site", "same-site", "Sec-Fetch-Dest", "empty"},
		},
	} {
		for _, headers := range cases {
			code, _ := send("GET", "/console/", "", headers...)
			assert.Equal(t, want, code, headers)
		}
	}
}

func TestTheConsoleSearchesAndPages(t *testing.T) {
	t.Parallel()
	send := browse(t, server.Config{}, "http", &http.Transport{})
	var orders []string
	for i := range 45 {
		name := fmt.Sprintf("public/default/%02d-%s", i, []string{"Orders", "logs"}[i%2])
		code, text := send("PUT", "/admin/v2/persistent/"+name, "")
		require.Equal(t, http.StatusNoContent, code, text)
		if i%2 == 0 {
			orders = append(orders, name)
		}
	}
	next := regexp.MustCompile(`rel="next" href="([^"]*)"`)
	// follow returns each page from a first on.
	follow := func(link string) (pages []string) {
		for {
			code, text := send("GET", "/console/"+strings.TrimPrefix(strings.ReplaceAll(link, "&amp;", "&"), "./"), "")
			require.Equal(t, http.StatusOK, code, text)
			pages = append(pages, text)
			match := next.FindStringSubmatch(text)
			if match == nil {
				return pages
			}
			link = match[1]
		}
	}
	require.Len(t, topicsOn(strings.Join(follow(""), "")), 45)
	found := follow("?search=oRDER")
	require.Len(t, found, 2)
	require.Equal(t, orders, topicsOn(strings.Join(found, "")))
	require.Contains(t, follow("?search=%3Cb%3E")[0], "No topic here has “&lt;b&gt;”")

	code, text := send("PUT", "/admin/v2/persistent/public/default/wide/partitions", "17", "Content-Type", "application/json")
	require.Equal(t, http.StatusNoContent, code, text)
	wide := follow("topic?name=wide")
	require.Len(t, wide, 3)
	require.Equal(t, 17, strings.Count(strings.Join(wide, ""), "<b>Partition "))
	require.Contains(t, follow("topic?name=wide&from=99999999999")[0], "<b>Partition 16<")
}
